"""Builds a static site from a history. It works offline, and opened from a file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from kvgate_reports.commands.common import dispatch, new_parser
from kvgate_reports.commands.history import add_reading_options, read
from kvgate_reports.dashboard import site
from kvgate_reports.files import check_outputs
from kvgate_reports.history import wording
from kvgate_reports.status import Status
from kvgate_reports.text import plain


def main(argv: Sequence[str]) -> int:
    parser = new_parser("dashboard", __doc__)
    add_reading_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    parser.set_defaults(run=_build)
    return dispatch(parser, argv)


def _build(arguments: argparse.Namespace) -> Status:
    site.check_destination(arguments.out)
    check_outputs([arguments.out / "index.html"], [arguments.history, arguments.acknowledged])
    history, found = read(arguments)
    site.write(arguments.out, history, found)
    print(plain(f"wrote {arguments.out / 'index.html'}: {wording.headline(found)}"))
    return Status.BAD_INPUT if history.skipped else Status.PASSED
