"""Qualifies this machine's GPUs. Also: `qualify profile REPORT...` and `qualify judge REPORT`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from kvgate_reports import harness
from kvgate_reports.commands.common import at_least, dispatch, new_parser, percentage
from kvgate_reports.files import check_outputs, json_bytes, write_atomically
from kvgate_reports.qualify import model, profile, report
from kvgate_reports.qualify.judge import EXPECTABLE, judge
from kvgate_reports.qualify.measure import LEVELS, Survey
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
    parser.add_argument("--level", choices=LEVELS, default="quick")
    parser.add_argument(
        "--device", default="cuda", help="cuda (every GPU), cuda:N, cpu or a plug-in"
    )
    lengths = ", ".join(f"{level.soak_seconds} for {name}" for name, level in LEVELS.items())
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
    parser.add_argument("--no-profile", action="store_true", help="use none that comes with kvgate")
    parser.add_argument("--out", type=Path, default=Path("qualification"), metavar="FOLDER")


def _expectations(text: str) -> dict[str, str]:
    expected = {}
    for part in text.split(","):
        key, _, value = (word.strip() for word in part.partition("="))
        key = key.lower()
        if key not in EXPECTABLE or not value:
            raise argparse.ArgumentTypeError(f"'{part}': the keys are {', '.join(EXPECTABLE)}")
        if key != "model" and not model.is_amount(value, whole=key == "count"):
            raise argparse.ArgumentTypeError(f"{key}: expected a positive number, got '{value}'")
        expected[key] = value
    return expected


def _waiver(text: str) -> tuple[str, str]:
    pattern, _, reason = (word.strip() for word in text.partition("="))
    if not (pattern and reason):
        raise argparse.ArgumentTypeError(f"expected TEST=REASON, got '{text}'")
    return pattern, reason


def _file(path: Path) -> Path:
    return path / "report.json" if path.is_dir() else path


def _prepare(arguments: argparse.Namespace, *inputs: Path) -> profile.Profiles:
    check_outputs([arguments.out / name for name in report.FILES], [*inputs, *arguments.profile])
    return profile.load(arguments.profile, shipped=not arguments.no_profile)


def _qualify(arguments: argparse.Namespace) -> Status:
    profiles = _prepare(arguments)
    soak = LEVELS[arguments.level].soak_seconds if arguments.soak is None else arguments.soak
    raw = arguments.out / "results"
    survey = Survey(arguments.device, arguments.level, soak, raw)
    with harness.deferring_interrupts():
        try:
            raw.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot write in {arguments.out}: {error.strerror}") from None
        report.set_aside(arguments.out)
        return _conclude(survey.run(), profiles, arguments)


def _judge_again(arguments: argparse.Namespace) -> Status:
    source = _file(arguments.report)
    profiles, measured = _prepare(arguments, source), model.load(source)
    report.set_aside(arguments.out)
    return _conclude(measured, profiles, arguments)


def _conclude(
    measured: model.Qualification, profiles: profile.Profiles, arguments: argparse.Namespace
) -> Status:
    for expected in arguments.expect:
        measured.expected |= expected
    measured.waivers |= dict(arguments.waive)
    judge(measured, profiles)
    report.write(measured, arguments.out)
    print(report.terminal(measured) + plain(f"The report is {arguments.out / 'report.html'}"))
    return model.STATUSES[measured.verdict]


def _make_profile(arguments: argparse.Namespace) -> Status:
    files = [_file(path) for path in arguments.reports]
    check_outputs([arguments.out], files)
    reports = [model.load(file) for file in files]
    for each in reports:
        judge(each, profile.Profiles())
    made = profile.make(reports, arguments.tolerance)
    write_atomically(arguments.out, json_bytes(made))
    print(plain(f"wrote {arguments.out}: {made.model}, from {made.source}"))
    return Status.PASSED
