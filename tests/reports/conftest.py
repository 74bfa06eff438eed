import importlib
from dataclasses import dataclass

import pytest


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
