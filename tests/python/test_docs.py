"""The tutorial's commands print what it says, and the manual's whole kernel is a built one."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks_of(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_tutorial(tmp_path, environment):
    shutil.copy(ROOT / "examples/tutorial/attention.py", tmp_path)
    start = f'kvgate() {{ {shlex.quote(sys.executable)} -m kvgate "$@"; }}\n'
    steps = "".join(blocks_of("tutorial.md", "console")).split("$ ")[1:]
    assert len(steps) >= 5
    for command, *shown in map(str.splitlines, steps):
        if re.match(r"\w+=", command):
            start += command + "\n"
            continue
        done = subprocess.run(
            ["bash", "-c", start + command],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        fails = any(line.startswith("FAIL") for line in shown)
        assert done.returncode == fails, command + "\n" + done.stdout + done.stderr
        for line in shown:
            pattern = "^" + ".*".join(map(re.escape, line.split("..."))) + "$"
            assert re.search(pattern, done.stdout, re.MULTILINE), f"{line}\n{done.stdout}"


def test_the_kernel_that_opens_kernels_md_is_the_cmake_example():
    assert blocks_of("kernels.md", "cpp")[0] == (ROOT / "examples/cmake/logits.cpp").read_text()
