"""What a worker tells `kvgate repro` of its kernel: which file, options and interpreter it has."""

import json
import os
from pathlib import Path
from typing import Any

VARIABLE = "KVGATE_WITNESS"
KERNEL_MODULE = "kvgate_kernel_file"  # What a worker imports a kernel's file as.


def is_asked_for() -> bool:
    return VARIABLE in os.environ


def note(**facts: object) -> None:
    if is_asked_for():
        with Path(os.environ[VARIABLE]).open("a") as file:
            file.write(json.dumps(facts) + "\n")


def read(path: Path) -> dict[str, Any]:
    """The latest of each. It is empty if no Python kernel was loaded."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {key: value for line in lines for key, value in json.loads(line).items()}
