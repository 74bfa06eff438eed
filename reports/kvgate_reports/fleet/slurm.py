"""The few Slurm commands that a fleet run needs."""

import getpass
import re
import subprocess
from collections.abc import Iterable, Sequence

from kvgate_reports.status import CouldNotRun

ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


def _call(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise CouldNotRun(f"{command[0]} is not on the PATH; this needs a Slurm cluster") from None
    if done.returncode:
        raise CouldNotRun(done.stderr.strip() or f"{command[0]} exited with {done.returncode}")
    return done.stdout


def expand(nodes: str) -> list[str]:
    """The names in a host list such as gpu[01-16]."""
    return list(dict.fromkeys(_call("scontrol", "show", "hostnames", "--", nodes).split()))


def submit(script: str, options: Sequence[str]) -> str:
    """The job's id."""
    said = _call("sbatch", "--parsable", *options, script=script)
    if found := re.search(r"^(\d+)(;.*)?$", said, re.MULTILINE):
        return found[1]
    raise CouldNotRun(f"sbatch gave no job id: {said.strip()}")


def states() -> dict[str, str]:
    """Of this user's jobs and array tasks, those that ended lately included."""
    options = ("--noheader", "--array", "--states=all", "--format=%i %T")
    lines = _call("squeue", f"--user={getpass.getuser()}", *options).splitlines()
    return dict(line.partition(" ")[::2] for line in lines)


def cancel(jobs: Iterable[str]) -> None:
    if chosen := list(jobs):
        _call("scancel", *chosen)
