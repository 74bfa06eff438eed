"""The installed `kvgate` command, which hands over to the reports or to the C++ program."""

import importlib.util
import os
import shlex
import signal
import sys
from pathlib import Path

from kvgate import paths, project
from kvgate.status import BAD_INPUT, COULD_NOT_RUN

REPORT_COMMANDS = ("compare", "dashboard", "export", "fleet", "history", "qualify")
PYTHON_COMMANDS = {
    "mutate": "kvgate.mutate.command",
    "init": "kvgate.init",
    "repro": "kvgate.repro.command",
}


def library_folders() -> list[str]:
    """Where this environment keeps CUPTI and cuBLAS, be it conda's or one with NVIDIA's wheels."""
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations or [] if wheels else []
    folders = [folder for root in roots for folder in sorted(Path(root).glob("cu*/lib"))]
    return [str(folder) for folder in (*folders, Path(sys.prefix, "lib"))]


def main() -> int:
    arguments = sys.argv[1:]
    os.environ.setdefault("KVGATE_PYTHON", sys.executable)
    os.environ.setdefault("KVGATE_LIBRARY_PATH", os.pathsep.join(library_folders()))
    try:
        source, added = project.flags(arguments)
    except project.BadProject as error:
        print(f"kvgate: {error}", file=sys.stderr)
        return BAD_INPUT
    if added:
        print(f"from {source}: {shlex.join(added)}", file=sys.stderr)
        arguments[1:1] = added
    if arguments and arguments[0] in PYTHON_COMMANDS:
        return int(importlib.import_module(PYTHON_COMMANDS[arguments[0]]).main(arguments[1:]))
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
