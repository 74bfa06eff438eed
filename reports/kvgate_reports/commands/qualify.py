"""Qualifies this machine's GPUs. Also: `qualify profile REPORT...` and `qualify judge REPORT`."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from kvgate_reports.commands.common import at_least, dispatch, new_parser, percentage
from kvgate_reports.files import json_bytes, write_atomically
from kvgate_reports.qualify import model, profile, report
from kvgate_reports.qualify.judge import EXPECTABLE, judge
from kvgate_reports.qualify.measure import SOAK_SECONDS, Survey
from kvgate_reports.status import BadInput, Status
from kvgate_reports.text import plain


def main(argv: Sequence[str]) -> int:
    if argv and argv[0] == "profile":
        return dispatch(_profile_parser(), argv[1:])
    if argv and argv[0] == "judge":
        return dispatch(_judge_parser(), argv[1:])
    return dispatch(run_parser(), argv)


def run_parser() -> argparse.ArgumentParser:
    parser = new_parser("qualify", __doc__)
    parser.add_argument("--level", choices=SOAK_SECONDS, default="quick")
    parser.add_argument(
        "--device", default="cuda", help="cuda (every GPU), cuda:N, cpu or a plug-in"
    )
    lengths = ", ".join(f"{seconds} for {level}" for level, seconds in SOAK_SECONDS.items())
    parser.add_argument("--soak", type=at_least(0), metavar="SECONDS", help=f"default: {lengths}")
    _add_judging_options(parser)
    parser.set_defaults(run=_qualify)
    return parser


def _judge_parser() -> argparse.ArgumentParser:
    parser = new_parser("qualify judge", "Judges a report's measurements again, without a GPU.")
    parser.add_argument("report", type=Path, help="a report.json, or its folder")
    _add_judging_options(parser)
    parser.set_defaults(run=_judge_again)
    return parser


def _profile_parser() -> argparse.ArgumentParser:
    parser = new_parser("qualify profile", "Makes a model's profile from known-good runs.")
    parser.add_argument("reports", type=Path, nargs="+", help="report.json files, or their folders")
    parser.add_argument(
        "--tolerance",
        type=percentage,
        default=0.07,
        metavar="PERCENT",
        help="how much slower than the profile a healthy card may be (default 7)",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.set_defaults(run=_make_profile)
    return parser


def _add_judging_options(parser: argparse.ArgumentParser) -> None:
    for option, kind, name, meaning in (
        ("--expect", _expectations, "KEY=VALUE,...", f"the inventory: {', '.join(EXPECTABLE)}"),
        (
            "--profile",
            Path,
            "FILE",
            "a model's profile, in place of the one that comes with kvgate",
        ),
        ("--waive", _waiver, "TEST=REASON", "accept a failure of the tests that match; repeatable"),
    ):
        parser.add_argument(
            option, type=kind, metavar=name, help=meaning, action="append", default=[]
        )
    parser.add_argument("--out", type=Path, default=Path("qualification"), metavar="FOLDER")


def _expectations(text: str) -> dict[str, str]:
    expected = {}
    for part in text.split(","):
        key, _, value = (word.strip() for word in part.partition("="))
        key = key.lower()
        if key not in EXPECTABLE or not value:
            raise argparse.ArgumentTypeError(f"'{part}': the keys are {', '.join(EXPECTABLE)}")
        if key != "model" and not _is_positive(value, whole=key == "count"):
            raise argparse.ArgumentTypeError(f"{key}: expected a positive number, got '{value}'")
        expected[key] = value
    return expected


def _is_positive(text: str, whole: bool) -> bool:
    try:
        return 0 < (int(text) if whole else float(text)) < math.inf
    except ValueError:
        return False


def _waiver(text: str) -> tuple[str, str]:
    pattern, _, reason = (word.strip() for word in text.partition("="))
    if not (pattern and reason):
        raise argparse.ArgumentTypeError(f"expected TEST=REASON, got '{text}'")
    return pattern, reason


def _load(path: Path) -> model.Qualification:
    return model.load(path / "report.json" if path.is_dir() else path)


def _qualify(arguments: argparse.Namespace) -> Status:
    profiles = profile.load(arguments.profile)
    soak = SOAK_SECONDS[arguments.level] if arguments.soak is None else arguments.soak
    raw = arguments.out / "results"
    survey = Survey(arguments.device, arguments.level, soak, raw)
    try:
        raw.mkdir(parents=True, exist_ok=True)
        # If this run is killed, an earlier one's verdict must not stand for it.
        for name in ("report.json", "report.html"):
            (arguments.out / name).unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write in {arguments.out}: {error.strerror}") from None
    return _conclude(survey.run(), profiles, arguments)


def _judge_again(arguments: argparse.Namespace) -> Status:
    return _conclude(_load(arguments.report), profile.load(arguments.profile), arguments)


def _conclude(
    measured: model.Qualification,
    profiles: dict[str, profile.Profile],
    arguments: argparse.Namespace,
) -> Status:
    for expected in arguments.expect:
        measured.expected |= expected
    measured.waivers |= dict(arguments.waive)
    judge(measured, profiles)
    report.write(measured, arguments.out)
    print(report.terminal(measured) + plain(f"The report is {arguments.out / 'report.html'}"))
    return model.STATUSES[measured.verdict]


def _make_profile(arguments: argparse.Namespace) -> Status:
    made = profile.make([_load(path) for path in arguments.reports], arguments.tolerance)
    write_atomically(arguments.out, json_bytes(made))
    print(plain(f"wrote {arguments.out}: {made.model}, from {made.source}"))
    return Status.PASSED
