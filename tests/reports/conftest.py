import importlib
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from generated import date_of

ROOT = Path(__file__).parents[2]


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def report(capsys):
    """Runs a report command in this process."""

    def run(command, *arguments):
        module = importlib.import_module(f"kvgate_reports.commands.{command}")
        try:
            status = module.main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history"


@pytest.fixture
def summary(report, history, tmp_path):
    """Summarises `history` as of a night, by its number."""

    def run(night, *options):
        out = tmp_path / "summary.json"
        words = history, "--night", date_of(night), "--json", out, *options
        done = report("history", "summary", *words)
        done.events = json.loads(out.read_text())["events"]
        done.open = [event for event in done.events if event["state"] != "past"]
        done.states = [(event["state"], event["kind"]) for event in done.events]
        return done

    return run


@pytest.fixture(scope="module", autouse=True)
def command_on_path(tmp_path_factory):
    """Makes `kvgate` and `python -m kvgate` run this checkout, in every process of a test."""
    program = tmp_path_factory.mktemp("bin") / "kvgate"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m kvgate "$@"\n')
    program.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(program.parent), prepend=os.pathsep)
        for name in ("GITHUB_REPOSITORY", "CI_PROJECT_URL"):
            patch.delenv(name, raising=False)
        patch.setenv("PYTHONPATH", f"{ROOT / 'python'}:{ROOT / 'reports'}")
        patch.setenv(
            "KVGATE_BUILD", str(Path(os.environ.get("KVGATE_BUILD", ROOT / "build")).absolute())
        )
        yield


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """A device plug-in that is built outside the tree, from the public headers alone."""
    path = tmp_path_factory.mktemp("plugin") / "device.so"
    includes = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'examples/device'}"]
    source = ROOT / "tests/reports/faulty_device.c"
    flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, *includes, source, "-o", path, "-ldl"], check=True)
    return path
