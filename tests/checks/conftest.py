import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("KVGATE_BUILD", Path(__file__).parents[2] / "build")).resolve()


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    document: dict

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def records(self):
        return self.document["results"]

    def having(self, verdict):
        return [record for record in self.records if record["verdict"] == verdict]


@pytest.fixture
def run(tmp_path):
    """Runs a command on the cpu device, and reads the results file that it leaves."""

    def run_command(command, *words):
        out = tmp_path / "out.json"
        if "--resume" not in words:
            out.unlink(missing_ok=True)
        words = [
            *words,
            "--device",
            "cpu",
            *(["--out", out] * (command in ("check", "explore", "faults"))),
        ]
        done = subprocess.run(
            [BUILD / "bin/kvgate", command, *words], capture_output=True, text=True, timeout=600
        )
        document = json.loads(out.read_text()) if out.exists() else {}
        return Outcome(done.returncode, done.stdout, done.stderr, document)

    return run_command
