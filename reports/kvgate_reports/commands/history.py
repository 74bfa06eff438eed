"""Keeps results in a folder, and says what broke or slowed, and since when."""

import argparse
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from kvgate_reports.commands.common import day, dispatch, new_parser, percentage, report_skipped
from kvgate_reports.files import check_outputs, json_bytes, json_files, write_atomically
from kvgate_reports.history import store, summary, tracks
from kvgate_reports.history.events import find_events
from kvgate_reports.history.steps import TOLERANCE
from kvgate_reports.status import BadInput, Status
from kvgate_reports.text import plain


def main(argv: Sequence[str]) -> int:
    parser = new_parser("history", __doc__)
    commands = parser.add_subparsers(required=True, metavar="add|summary|acknowledge")

    add = commands.add_parser("add", help="copy results into the history; twice does no harm")
    add.add_argument("history", type=Path)
    add.add_argument("results", type=Path, nargs="+", help="files, or folders of them")
    add.set_defaults(run=_add)

    report = commands.add_parser("summary", help="new, ongoing, fixed and infrastructure trouble")
    add_reading_options(report)
    report.add_argument("--markdown", type=Path, metavar="FILE")
    report.add_argument("--json", type=Path, metavar="FILE", help="every event, past ones too")
    report.set_defaults(run=_summary)

    accept = commands.add_parser("acknowledge", help="accept a slowdown, or a loss of cases")
    accept.add_argument("history", type=Path)
    accept.add_argument("since", type=day, help="its date, as the summary gives it")
    accept.add_argument("--reason", required=True)
    accept.add_argument("--filter", default="*", metavar="GLOB", help="only these cases or rows")
    accept.add_argument("--kernel", default="*", metavar="GLOB")
    accept.add_argument("--device", default="*", metavar="GLOB", help="of the device's name")
    accept.add_argument("--tolerance", type=percentage, default=TOLERANCE, metavar="PERCENT")
    accept.set_defaults(run=_acknowledge)
    return dispatch(parser, argv)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("history", type=Path, help="a folder of results files")
    parser.add_argument(
        "--night",
        type=day,
        metavar="YYYY-MM-DD",
        help="the last UTC date on which a run was due (default: yesterday, or a later run's)",
    )
    parser.add_argument(
        "--tolerance",
        type=percentage,
        default=TOLERANCE,
        metavar="PERCENT",
        help=f"smaller steps are left out (default {TOLERANCE * 100:g})",
    )


def _add(arguments: argparse.Namespace) -> Status:
    files = json_files(arguments.results)
    if not files:
        raise BadInput(f"no results files in {arguments.results[0]}")
    skipped = []
    for file in files:
        try:
            path, new = store.add(arguments.history, file)
            print(plain(f"{'added' if new else 'already there:'} {path}"))
        except BadInput as error:
            skipped.append(str(error))
    report_skipped(skipped)
    return Status.BAD_INPUT if skipped else Status.PASSED


def _summary(arguments: argparse.Namespace) -> Status:
    check_outputs([arguments.markdown, arguments.json], [arguments.history])
    history = tracks.load(arguments.history)
    night = arguments.night or summary.last_due_night(history)
    found = find_events(history, night, arguments.tolerance), history.skipped
    report_skipped(history.skipped)
    if arguments.markdown:
        write_atomically(arguments.markdown, summary.markdown(*found, night))
    if arguments.json:
        write_atomically(arguments.json, json_bytes(summary.document(*found, night)))
    print(summary.terminal(*found, night), end="")
    return summary.status(*found)


def _acknowledge(arguments: argparse.Namespace) -> Status:
    if not arguments.reason.strip():
        raise BadInput("--reason is empty")
    entry = store.Acknowledgement(
        arguments.since, arguments.reason, arguments.filter, arguments.kernel, arguments.device
    )
    history = tracks.load(arguments.history)
    history.acknowledgements = [entry]
    events = find_events(history, date.min, arguments.tolerance)
    accepted = [event for event in events if event.state == "acknowledged"]
    if not accepted:
        raise BadInput(
            f"no open slowdown or loss of cases since {entry.night} matches; `kvgate history"
            " summary` gives the dates, and a failure goes in the --known-failures file"
        )
    path = store.acknowledge(arguments.history, entry)
    for event in accepted:
        print(plain(f"acknowledged {event.title}: {summary.where(event)}"))
    print(plain(f"delete {path} to take it back"))
    report_skipped(history.skipped)
    return Status.BAD_INPUT if history.skipped else Status.PASSED
