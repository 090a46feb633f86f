"""Starts a fault run: in network namespaces where that is possible, and else on loopback."""

import logging
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

from hardwon.load.chaos import network
from hardwon.load.chaos.kinds import CLUSTER_FAULTS, CLUSTER_SIZE, LINK_FAULTS
from hardwon.load.chaos.run import Options, Report, run_faults
from hardwon.load.testbed import Testbed, open_testbed
from hardwon.schemas.errors import HardwonError, UsageError

_logger = logging.getLogger(__name__)


def run_chaos(options: Options) -> Report:
    left_out, reason = _left_out(options.brokers)
    if impossible := [kind for kind in options.only if kind in left_out]:
        raise UsageError(f"the fault {impossible[0]} {reason}")
    if options.brokers >= CLUSTER_SIZE and left_out:
        _logger.warning("leaving out %s: each %s", ", ".join(left_out), reason)
    with open_testbed() as testbed:
        try:
            if left_out:
                return run_faults(testbed, options, left_out)
            return _run_isolated(testbed, options)
        finally:
            if options.logs:
                _copy_logs(testbed.folder, options.logs)


def _left_out(brokers: int) -> tuple[list[str], str]:
    if brokers < CLUSTER_SIZE:
        return [*CLUSTER_FAULTS, *LINK_FAULTS], f"needs --brokers {CLUSTER_SIZE}"
    if cause := network.why_unavailable():
        return [*LINK_FAULTS], f"needs network namespaces, which cannot be made here: {cause}"
    return [], ""


def _run_isolated(testbed: Testbed, options: Options) -> Report:
    """Run in a child process, since a process with threads cannot enter new namespaces."""
    (mailbox := testbed.folder / "run.pickle").write_bytes(pickle.dumps(options))
    module = "hardwon.load.chaos.isolated"
    with subprocess.Popen([*network.ISOLATE, sys.executable, "-P", "-m", module, mailbox]) as child:
        try:
            child.wait()
        finally:
            child.terminate()
            child.wait()
    result = pickle.loads(mailbox.read_bytes())
    if not isinstance(result, Report):
        raise HardwonError(result if isinstance(result, str) else "the fault run was cut short")
    return result


def _copy_logs(folder: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for log in (*folder.glob("*.log"), *folder.glob("kafka-*/kafka.*"), *folder.glob("ray/*.log")):
        shutil.copy2(log, target / "-".join(log.relative_to(folder).parts))
