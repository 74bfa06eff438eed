"""The harness's folders depend one way, and all of its headers go together."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("file", "line", "problem"),
    [
        ("checks/new.cpp", '#include "harness/operators/common/paging.hpp"', "may not include"),
        ("cases/new.hpp", '#include "harness/devices/device.hpp"', "may not include"),
        ("runner/search/new.cpp", 'c.with("kv_heads", 1);', "an operator's own name"),
        ("launch/new.cpp", 'problem.find("page_table");', "an operator's own name"),
        ("checks/new.cpp", 'c.with("seed", 1);  // "batch"', ""),
    ],
)
def test_lint_rejects_what_points_upward(tmp_path, file, line, problem):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(line)
    done = subprocess.run(
        [sys.executable, ROOT / "ci/layers.py", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == bool(problem), done.stderr
    assert problem in done.stdout


def test_no_name_is_defined_twice():
    headers = [
        h
        for h in sorted(ROOT.glob("harness/**/*.hpp"))
        if h.parent.parent.name != "devices" or h.parent.name in ("memory", "hardware")
    ]
    source = "".join(f'#include "{header}"\n' for header in headers)
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", f"-I{ROOT}/include", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
