"""Runs the two baselines on an installation's episodes."""

import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from hardwon.load.processes import Process, Usage
from hardwon.load.testbed import Installation
from hardwon.schemas import episode
from hardwon.schemas.errors import HardwonError

QUIX_VERSION = "3.28.1"


def install_quix() -> Path:
    """Install Quix Streams into a cached virtual environment, and return its Python.

    It needs an environment of its own, because it pins an older confluent-kafka.
    """
    folder = user_cache_path("hardwon", ensure_exists=True) / f"quix-{QUIX_VERSION}"
    python, done = folder / "bin" / "python", folder / "installed"
    package = f"quixstreams=={QUIX_VERSION}"
    commands: list[list[str | Path]] = [
        [sys.executable, "-m", "venv", folder],
        [python, "-m", "pip", "install", package],
    ]
    if (uv := shutil.which("uv")) and not subprocess.run(
        [uv, "-V"], capture_output=True
    ).returncode:
        commands = [
            [uv, "venv", "--no-project", "--python", sys.executable, folder],
            [uv, "pip", "install", "--compile-bytecode", "--python", python, package],
        ]
    with FileLock(f"{folder}.lock"):
        if not (done.exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            for command in commands:
                if (ran := subprocess.run(command, capture_output=True, text=True)).returncode:
                    cause = (ran.stdout + ran.stderr).strip().rpartition("\n")[2]
                    raise HardwonError(f"cannot install Quix Streams: {cause}")
            done.touch()
    return python


def run_bare_consumer(site: Installation, records: int, deadline: float) -> Usage:
    with _start(Path(sys.executable), "bare_consumer", site, records) as consumer:
        return consumer.finish(deadline)


def run_quix(python: Path, site: Installation, records: int, deadline: float) -> tuple[Usage, int]:
    """Return the resources that it used, and how many distinct episodes it counted."""
    folder = site.settings.home.with_suffix(".quix")
    with _start(python, "quix_app", site, records, folder) as app:
        return app.finish(deadline), int(app.output.split()[-1])


def _start(python: Path, script: str, site: Installation, *more: object) -> Process:
    place = site.settings.kafka_bootstrap, site.cluster.topics.episodes
    command = [python, "-I", Path(__file__).with_name(f"{script}.py"), *place, episode.__file__]
    return Process(
        [*command, *more], site.environment, site.settings.home.with_name(f"{script}.log")
    )
