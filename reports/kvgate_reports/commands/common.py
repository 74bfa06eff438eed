"""What the commands share: argument types, and turning errors into exit statuses."""

import argparse
import io
import math
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import date

from kvgate_reports.status import BadInput, CouldNotRun, Status
from kvgate_reports.text import plain

INTERRUPTED = 130


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"kvgate {command}", description=description, allow_abbrev=False)


def dispatch(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    """Calls the `run` that the parser has as a default."""
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(arguments.run(arguments))
    except (BadInput, CouldNotRun) as error:
        print(f"{parser.prog}: {plain(str(error))}", file=sys.stderr)
        return Status.BAD_INPUT if isinstance(error, BadInput) else Status.COULD_NOT_RUN
    except BrokenPipeError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.COULD_NOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED


def report_skipped(problems: Iterable[str]) -> None:
    for problem in problems:
        print(f"skipped {plain(problem)}", file=sys.stderr)


def percentage(text: str) -> float:
    """Reads 1.5 or 1.5% as 0.015."""
    value = float(text.removesuffix("%"))
    if not (math.isfinite(value) and 0 < value < 100):
        raise argparse.ArgumentTypeError(f"expected a percentage between 0 and 100, got {text}")
    return value / 100


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"expected at least {least}, got {text}")
        return int(text)

    return integer


def day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected YYYY-MM-DD, got {text}") from None
