import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@dataclass
class Outcome:
    status: int
    text: str
    document: dict

    def having(self, verdict):
        return [record for record in self.document["results"] if record["verdict"] == verdict]


@pytest.fixture
def kvgate(tmp_path):
    def run(command, *words):
        out = tmp_path / "results.json"
        out.unlink(missing_ok=True)
        flags = ["--out", out] * (command in ("check", "bench", "explore"))
        flags += ["--device", "cpu"] * (command not in ("list", "dump", "compare"))
        done = subprocess.run(
            [sys.executable, "-m", "kvgate", command, *words, *flags],
            capture_output=True,
            text=True,
            timeout=300,
            cwd=tmp_path,
        )
        document = json.loads(out.read_text()) if out.exists() else {}
        return Outcome(done.returncode, done.stdout + done.stderr, document)

    return run


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The toys' libraries, built as a user would build theirs."""
    folder = tmp_path_factory.mktemp("toys")
    commands = {
        "beads.so": ["c++", "-std=c++20", "-O1", HERE / "toy_kernels.cpp"],
        "purse.so": ["c++", "-std=c++20", "-O1", "-DPURSE", HERE / "toy_kernels.cpp"],
        "c.so": ["cc", HERE / "toy_operator.c"],
        "cpp.so": ["c++", "-std=c++20", HERE / "toy_operator.cpp"],
    }
    for name, words in commands.items():
        flags = "-shared", "-fPIC", f"-I{HERE.parents[1]}/include", "-o", folder / name
        subprocess.run([*words, *flags], check=True)
    return folder
