"""Running the `kvgate` command, for the reports that gather their own results."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from kvgate_reports import results
from kvgate_reports.files import decode
from kvgate_reports.status import BadInput, CouldNotRun, Status

T = TypeVar("T")

COMMAND = (sys.executable, "-m", "kvgate_reports.child")
_GRACE_SECONDS = 10  # For a command to write what it has, before it is killed.
_POLL_SECONDS = 0.1
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

interrupted = threading.Event()


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Meanwhile a signal ends the commands that run and refuses new ones, and this goes on."""
    signals = [s for s in _ENDING_SIGNALS if signal.getsignal(s) != signal.SIG_IGN]
    handlers = [signal.signal(each, lambda *_: interrupted.set()) for each in signals]
    try:
        yield
    finally:
        for each, handler in zip(signals, handlers, strict=True):
            signal.signal(each, handler)
        interrupted.clear()


def write(arguments: Sequence[str], out: Path, timeout: float | None = None) -> None:
    """Findings and cases that did not run are in the file; only having no file is an error."""
    out.unlink(missing_ok=True)
    done = _call([*arguments, f"--out={out}"], timeout)
    if not out.exists():
        raise CouldNotRun(_complaint(done))


def run(arguments: Sequence[str], out: Path, timeout: float | None = None) -> results.Results:
    write(arguments, out, timeout)
    done = results.load(out)
    if done.never_started:
        raise CouldNotRun(done.error)
    return done


def listing(arguments: Sequence[str], shape: type[T]) -> T:
    done = _call(["list", *arguments, "--json"], None)
    if done.returncode:
        raise (BadInput if done.returncode == Status.BAD_INPUT else CouldNotRun)(_complaint(done))
    return decode(done.stdout, shape, "kvgate list", "the list that was asked for")


def _call(arguments: Sequence[str], timeout: float | None) -> subprocess.CompletedProcess[bytes]:
    if interrupted.is_set():
        raise CouldNotRun("the run was interrupted before it")
    deadline = time.monotonic() + (timeout or float("inf"))
    pipe = subprocess.PIPE
    child = subprocess.Popen([*COMMAND, *arguments], stdout=pipe, stderr=pipe)
    try:
        while not interrupted.is_set() and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                out, err = child.communicate(timeout=_POLL_SECONDS)
                return subprocess.CompletedProcess(child.args, child.returncode, out, err)
    finally:
        if child.poll() is None:
            _stop(child)
    if not interrupted.is_set():
        raise CouldNotRun(f"it did not finish in {timeout:g} s")
    return subprocess.CompletedProcess(child.args, Status.COULD_NOT_RUN, b"", b"it was interrupted")


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """One that a wedged GPU holds cannot be waited for."""
    for stop in (child.terminate, child.kill):
        stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_GRACE_SECONDS)
            return


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    said = done.stderr.decode(errors="replace").strip()[-500:].removeprefix("kvgate: ")
    return said or f"kvgate ended with status {done.returncode}"
