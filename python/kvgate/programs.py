"""Runs a program to its end, for its status and its text."""

import subprocess
from collections.abc import Sequence
from typing import Any

from kvgate import paths


def run(words: Sequence[object], **more: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, errors="replace", **more
    )


def run_kvgate(*words: object, **more: Any) -> subprocess.CompletedProcess[str]:
    return run([paths.command(), *words], **more)
