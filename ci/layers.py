"""Checks that the harness's folders depend one way, and that its generic parts know no operator."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from kvgate import paths

# A folder includes only itself and those of lower levels.
LEVELS = {
    "cli": 9,
    "runner": 8,
    "suites": 7,
    "operators": 6,
    "workers": 6,
    "checks": 5,
    "results": 5,
    "launch": 4,
    "cases": 3,
    "devices": 3,
    "tensors": 2,
    "core": 1,
}
# These read an operator's description, and spell none of its axes or tensors.
GENERIC = ("checks", "launch", "runner")


def operator_words() -> set[str]:
    operators = json.loads(
        subprocess.check_output([paths.command(), "list", "operators", "--json"])
    )
    parts = (part for one in operators for part in (*one["axes"], *one["tensors"]))
    return {part["name"] for part in parts if part["role"] != "harness"}


def problems_in(folder: str, text: str, words: set[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        if included := re.match(r'#include "harness/(\w+)/', line):
            if included[1] != folder and LEVELS[included[1]] >= LEVELS[folder]:
                yield number, f"{folder} may not include {included[1]}"
        elif folder in GENERIC:
            for word in words.intersection(re.findall(r'"(\w+)"', line.partition("//")[0])):
                yield number, f'"{word}" is an operator\'s own name; ask for its role'


def main(harness: Path) -> int:
    words = operator_words()
    found = [
        f"{file}:{number}: {problem}"
        for file in sorted(harness.glob("*/**/*.[ch]*"))
        for number, problem in problems_in(
            file.relative_to(harness).parts[0], file.read_text(), words
        )
    ]
    print(*found, sep="\n", end="\n" * bool(found))
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "harness")))
