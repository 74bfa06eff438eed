"""Running the `kvgate` command, for the reports that gather their own results."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from kvgate_reports import results
from kvgate_reports.files import decode
from kvgate_reports.status import BadInput, CouldNotRun, Status

T = TypeVar("T")

COMMAND = (sys.executable, "-m", "kvgate")


def write(arguments: Sequence[str], out: Path, timeout: float | None = None) -> None:
    """Findings and cases that did not run are in the file; only having no file is an error."""
    out.unlink(missing_ok=True)
    done = _call([*arguments, f"--out={out}"], timeout)
    if not out.exists():
        raise CouldNotRun(_complaint(done))


def run(arguments: Sequence[str], out: Path) -> results.Results:
    write(arguments, out)
    done = results.load(out)
    if done.error:
        raise CouldNotRun(done.error)
    return done


def listing(arguments: Sequence[str], shape: type[T]) -> T:
    done = _call(["list", *arguments, "--json"], None)
    if done.returncode:
        raise (BadInput if done.returncode == Status.BAD_INPUT else CouldNotRun)(_complaint(done))
    return decode(done.stdout, shape, "kvgate list", "the list that was asked for")


def _call(arguments: Sequence[str], timeout: float | None) -> subprocess.CompletedProcess[bytes]:
    try:
        command = [*COMMAND, *arguments]
        return subprocess.run(command, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        raise CouldNotRun(f"it did not finish in {timeout:g} s") from None


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    said = done.stderr.decode(errors="replace").strip()[-500:].removeprefix("kvgate: ")
    return said or f"kvgate ended with status {done.returncode}"
