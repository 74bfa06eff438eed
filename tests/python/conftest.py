import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASE = "paged_attention/batch=2,len=5:40,heads=4,kv_heads=2,dim=64"
PRELUDE = f"""\
import runpy, numpy as np, kvgate
from kvgate.definition import definitions
right = runpy.run_path({str(ROOT / "examples/numpy/attention.py")!r})["attention"]
definitions.clear()
def solve(q, k_cache, v_cache, page_table, lengths, scale):
    out, lse = np.empty_like(q), np.empty(q.shape[:3], np.float32)
    right(q, k_cache, v_cache, page_table, lengths, out, lse, scale)
    return out, lse
def cpu(**more):
    return kvgate.kernel("paged_attention", device="cpu", **more)
"""


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    records: list

    @property
    def verdicts(self):
        return {record["verdict"] for record in self.records}

    @property
    def finding(self):
        assert self.status == 1, self.stdout + self.stderr
        return next(record["finding"] for record in self.records if "finding" in record)


@pytest.fixture
def environment():
    return {**os.environ, "PYTHONPATH": f"{ROOT / 'python'}:{ROOT / 'reports'}"}


@pytest.fixture
def run_kvgate(tmp_path, environment):
    def run(*arguments, out=False):
        results = tmp_path / "results.json"
        results.unlink(missing_ok=True)
        words = [sys.executable, "-m", "kvgate", *arguments, *(["--out", results] * out)]
        done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=120)
        records = json.loads(results.read_text())["results"] if results.exists() else []
        return Outcome(done.returncode, done.stdout, done.stderr, records)

    return run


@pytest.fixture
def kernel_file(tmp_path):
    """Writes a kernel's file, in which `solve` gives the right answer and `cpu` decorates."""

    def write(source):
        path = tmp_path / "mine.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return path

    return write


@pytest.fixture
def check(run_kvgate, kernel_file):
    def run(source, *flags, options="", case=CASE):
        kernel = f"{kernel_file(source)}{options}"
        flags = flags if "--check" in flags else (*flags, "--check", "values")
        return run_kvgate(
            "check", case, "--kernel", kernel, "--device", "cpu", "--once", *flags, out=True
        )

    return run
