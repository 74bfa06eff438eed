"""Running the `kvgate` command, for the reports that gather their own results."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from kvgate_reports import results
from kvgate_reports.status import CouldNotRun, Status

COMMAND = (sys.executable, "-m", "kvgate")


def run(arguments: Sequence[str], out: Path) -> results.Results:
    """Findings and cases that did not run are in the results; only having none is an error."""
    out.unlink(missing_ok=True)
    command = [*COMMAND, *arguments, "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == Status.BAD_INPUT or not out.exists():
        said = (done.stderr or done.stdout).strip()[-500:]
        raise CouldNotRun(f"kvgate {arguments[0]} exited with {done.returncode}: {said}")
    return results.load(out)
