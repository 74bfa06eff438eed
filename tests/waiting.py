"""Waiting for conditions, and for processes that may end at any moment."""

import time

import psutil


def until(condition, what, seconds=90):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
