import shutil
import subprocess
from functools import cache


@cache
def has_docker_engine():
    if not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "info"], capture_output=True).returncode == 0
