"""Builds a static site from a history. It works offline, and opened from a file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from kvgate_reports.commands.common import dispatch, new_parser, report_skipped
from kvgate_reports.commands.history import add_reading_options
from kvgate_reports.dashboard import site
from kvgate_reports.history import summary, tracks
from kvgate_reports.history.events import find_events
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
    history = tracks.load(arguments.history)
    night = arguments.night or summary.last_due_night(history)
    events = find_events(history, night, arguments.tolerance)
    site.write(arguments.out, history, events, night)
    report_skipped(history.skipped)
    print(
        plain(f"wrote {arguments.out / 'index.html'}: {summary.headline(events, history.skipped)}")
    )
    return Status.BAD_INPUT if history.skipped else Status.PASSED
