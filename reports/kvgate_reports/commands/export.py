"""Writes results in another tool's format."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from kvgate_reports import results
from kvgate_reports.commands.common import dispatch, new_parser
from kvgate_reports.export import flashinfer, steps, timings
from kvgate_reports.files import check_outputs, json_files, write_atomically
from kvgate_reports.history.store import is_acknowledgement
from kvgate_reports.status import BadInput, Status

FORMATS = {
    "csv": timings.csv,
    "google-benchmark": timings.google_benchmark,
    "github-action-benchmark": timings.github_action_benchmark,
    "bencher": timings.bencher,
    "bencher-v0": timings.bencher_v0,
    "flashinfer-bench": flashinfer.traces,
    "html": steps.html,
}


def main(argv: Sequence[str]) -> int:
    parser = new_parser("export", __doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files, or folders of them")
    parser.add_argument("--format", choices=FORMATS, type=str.lower, required=True)
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    parser.set_defaults(run=_export)
    return dispatch(parser, argv)


def _export(arguments: argparse.Namespace) -> Status:
    check_outputs([arguments.out], arguments.results)
    files = json_files(arguments.results)
    runs = [results.load(path) for path in files if not is_acknowledgement(path)]
    if not runs:
        raise BadInput(f"no results files in {arguments.results[0]}")
    data = FORMATS[arguments.format](runs)
    if arguments.out:
        write_atomically(arguments.out, data)
    else:
        sys.stdout.buffer.write(data)
    return Status.PASSED
