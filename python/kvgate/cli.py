"""The installed `kvgate` command, which hands over to the reports or to the C++ program."""

import importlib
import os
import signal
import sys

from kvgate import paths

REPORT_COMMANDS = ("compare", "dashboard", "export", "fleet", "history", "qualify")
COULD_NOT_RUN = 3


def main() -> int:
    arguments = sys.argv[1:]
    os.environ.setdefault("KVGATE_PYTHON", sys.executable)
    if arguments and arguments[0] in REPORT_COMMANDS:
        try:
            module = importlib.import_module(f"kvgate_reports.commands.{arguments[0]}")
        except ModuleNotFoundError as error:
            print(f"kvgate: {arguments[0]} needs the Python package {error.name}", file=sys.stderr)
            return COULD_NOT_RUN
        return int(module.main(arguments[1:]))
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if arguments == ["--prefix"]:
            print(paths.prefix())
            return 0
        program = paths.command()
        os.execv(program, [str(program), *arguments])
    except OSError as error:
        print(f"kvgate: {error}", file=sys.stderr)
        return COULD_NOT_RUN
