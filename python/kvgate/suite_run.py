"""A suite's cases and their records, from the kvgate command."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from kvgate.programs import run_kvgate

Record = dict[str, Any]

# Each is an argument of its own, and a command line has a limit.
MAX_FILTERS = 2000


class CommandFailed(Exception):
    pass


class SuiteRun:
    """Checks many cases with one command, because starting a worker takes longer than a case."""

    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        self._arguments = arguments
        self._folder = folder
        self._records: dict[str, list[Record]] = {}

    @cached_property
    def cases(self) -> list[str]:
        finished = self._check("--dry-run")
        if finished.returncode != 0:
            raise CommandFailed(finished.stderr.strip())
        return list(dict.fromkeys(job["case"] for job in json.loads(finished.stdout)))

    def records(self, case: str, along_with: Iterable[str] = ()) -> list[Record]:
        if case not in self._records:
            self._run({case, *along_with} - self._records.keys())
        return self._records[case]

    def _run(self, cases: set[str]) -> None:
        few = len(cases) < min(len(self.cases), MAX_FILTERS)
        filters = [f"--filter={case}" for case in cases] if few else []
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "results.json")
            finished = self._check(*filters, "--out", str(out))
            document = json.loads(out.read_bytes()) if out.exists() else {}
        sys.stderr.write(finished.stderr)
        by_case: dict[str, list[Record]] = {}
        for record in document.get("results", []):
            by_case.setdefault(record["case"], []).append(record)
        # These are of the whole suite, so its first case answers for them.
        for sentence in [] if few else document.get("unchecked", []):
            unchecked = {"check": "", "verdict": "not_run", "reason": sentence}
            by_case.setdefault(self.cases[0], []).append(unchecked)
        missing = {"check": "", "verdict": "not_run", "reason": finished.stderr.strip()}
        self._records.update({case: by_case.get(case, [missing]) for case in cases})

    def _check(self, *more: str) -> subprocess.CompletedProcess[str]:
        environment = {"KVGATE_PYTHON": sys.executable, **os.environ}
        return run_kvgate("check", *self._arguments, *more, cwd=self._folder, env=environment)


def describe(record: Record) -> str:
    finding = record.get("finding")
    if finding is None:
        return f"{record['check']} did not run: {record.get('reason')}".strip()
    lines = [f"{finding['message']} ({record['check']} check)"]
    if traceback := finding.get("details", {}).get("traceback"):
        lines.append(traceback.rstrip())
    if again := finding.get("again"):
        lines.append(f"again: {again}")
    return "\n".join(lines)
