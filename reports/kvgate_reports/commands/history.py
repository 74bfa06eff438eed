"""Keeps results in a folder, and says what broke or slowed, and since when."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kvgate_reports.commands.common import day, dispatch, new_parser, percentage, report_skipped
from kvgate_reports.files import check_outputs, json_bytes, json_files, write_atomically
from kvgate_reports.history import acknowledgements, news, store, summary, tracks, wording
from kvgate_reports.history.links import Repository, web_address
from kvgate_reports.history.review import Review, review
from kvgate_reports.history.steps import TOLERANCE
from kvgate_reports.status import BadInput, Status
from kvgate_reports.text import plain

_KINDS = ("slower", "lost", "failure", "missing")


def main(argv: Sequence[str]) -> int:
    parser = new_parser("history", __doc__)
    commands = parser.add_subparsers(required=True, metavar="add|summary|acknowledge")

    add = commands.add_parser("add", help="copy results into the history; twice does no harm")
    add.add_argument("history", type=Path)
    add.add_argument("results", type=Path, nargs="+", help="files, or folders of them")
    add.set_defaults(run=_add)

    report = commands.add_parser("summary", help="new, ongoing, fixed and infrastructure trouble")
    add_reading_options(report)
    for option, meaning in (
        ("--markdown", "the summary"),
        ("--json", "every event, past ones too"),
        ("--news", "only what is new, as Markdown; empty if nothing is"),
        ("--slack", "the same for a Slack webhook; empty if nothing is new"),
    ):
        report.add_argument(option, type=Path, metavar="FILE", help=meaning)
    report.set_defaults(run=_summary)

    accept = commands.add_parser("acknowledge", help="accept an event, with a reason")
    accept.add_argument("history", type=Path)
    accept.add_argument("since", type=day, help="its date, as the summary gives it")
    accept.add_argument("--reason", required=True)
    accept.add_argument("--link", default="", metavar="URL", help="of the issue or the change")
    accept.add_argument("--kind", choices=_KINDS, help="default: a slowdown or a loss of cases")
    accept.add_argument("--filter", default="*", metavar="GLOB", help="only these cases or rows")
    accept.add_argument("--kernel", default="*", metavar="GLOB")
    accept.add_argument("--device", default="*", metavar="GLOB", help="of the device's name")
    accept.add_argument("--tolerance", type=percentage, default=TOLERANCE, metavar="PERCENT")
    accept.add_argument(
        "--acknowledged",
        type=Path,
        metavar="FILE",
        help="add it to this list, such as one beside the code. Default: a file in the history",
    )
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
    parser.add_argument(
        "--repository", metavar="URL", help="for links to commits. Default: the one that CI names"
    )
    parser.add_argument(
        "--acknowledged", type=Path, metavar="FILE", help="a list of acknowledgements to add"
    )


def read(arguments: argparse.Namespace) -> tuple[tracks.History, Review]:
    """With the options of `add_reading_options`."""
    repository = Repository.named(arguments.repository)
    listed = store.read_list(arguments.acknowledged) if arguments.acknowledged else []
    history = tracks.load(arguments.history)
    history.acknowledgements += listed
    report_skipped(history.skipped)
    return history, review(history, arguments.night, arguments.tolerance, repository)


def _add(arguments: argparse.Namespace) -> Status:
    files = [file for file in json_files(arguments.results) if not store.is_acknowledgement(file)]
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
    outputs = [arguments.markdown, arguments.json, arguments.news, arguments.slack]
    check_outputs(outputs, [arguments.history, arguments.acknowledged])
    _, found = read(arguments)
    fresh = news.of(found)
    if arguments.markdown:
        write_atomically(arguments.markdown, summary.markdown(found))
    if arguments.json:
        write_atomically(arguments.json, json_bytes(summary.document(found)))
    if arguments.news:
        write_atomically(arguments.news, news.markdown(fresh))
    if arguments.slack:
        write_atomically(arguments.slack, json_bytes(news.slack(fresh)) if fresh.events else b"")
    print(summary.terminal(found), end="")
    return summary.status(found)


def _acknowledge(arguments: argparse.Namespace) -> Status:
    if not arguments.reason.strip():
        raise BadInput("--reason is empty")
    if arguments.link and not web_address(arguments.link):
        raise BadInput(f"--link: expected an https address, got '{arguments.link}'")
    check_outputs([arguments.acknowledged], [arguments.history])
    entry = store.Acknowledgement(
        arguments.since,
        arguments.reason,
        arguments.filter,
        arguments.kernel,
        arguments.device,
        arguments.link,
    )
    history = tracks.load(arguments.history)
    history.acknowledgements = []
    events = review(history, None, arguments.tolerance, Repository()).events
    if arguments.kind:
        entry = msgspec.structs.replace(entry, kinds=(arguments.kind,))
    accepted = [e for e in acknowledgements.apply(events, [entry]) if e.state == "acknowledged"]
    if not accepted:
        raise BadInput(
            f"no open event of the kind {' or '.join(entry.kinds)} since {entry.night} matches;"
            " `kvgate history summary` gives the dates, and a failure needs --kind failure"
        )
    if arguments.acknowledged:
        store.add_to_list(arguments.acknowledged, entry)
        undo = f"it is in {arguments.acknowledged}; commit that file"
    else:
        undo = f"delete {store.acknowledge(arguments.history, entry)} to take it back"
    for event in accepted:
        print(plain(f"acknowledged {event.title}: {wording.where(event) or event.track.title}"))
    print(plain(undo))
    report_skipped(history.skipped)
    return Status.BAD_INPUT if history.skipped else Status.PASSED
