import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KVGATE_BUILD", ROOT / "build")).resolve()


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    document: dict

    @property
    def records(self):
        return self.document["results"]

    @property
    def finding(self):
        assert self.status == 1, self.stdout + self.stderr
        return self.document["findings"][0]["finding"]


@pytest.fixture(scope="session")
def program():
    return BUILD / "bin/kvgate"


@pytest.fixture
def kvgate(program, tmp_path):
    """Runs the command on the cpu device, and reads the results file that it leaves."""

    def run(command, *words):
        out = tmp_path / "results.json"
        if command in ("check", "bench"):
            words = (*words, "--out", out, *(["--device", "cpu"] * ("--device" not in words)))
        if "--resume" not in words:
            out.unlink(missing_ok=True)
        done = subprocess.run(
            [program, command, *words], capture_output=True, text=True, timeout=120, cwd=tmp_path
        )
        document = json.loads(out.read_text()) if out.exists() else {}
        return Run(done.returncode, done.stdout, done.stderr, document)

    return run


@pytest.fixture(scope="session")
def misbehaving(tmp_path_factory):
    """The library of misbehaving.c, built as a user would build theirs."""
    library = tmp_path_factory.mktemp("kernels") / "misbehaving.so"
    source = Path(__file__).with_name("misbehaving.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", source, "-o", library], check=True
    )
    return library
