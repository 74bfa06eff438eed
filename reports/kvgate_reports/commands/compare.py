"""Says whether a new build of a kernel may be merged: new failures, lost cases, and speed."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kvgate_reports import results
from kvgate_reports.commands.common import at_least, dispatch, new_parser, percentage
from kvgate_reports.compare import gate, pairs, render
from kvgate_reports.compare.junit import junit
from kvgate_reports.compare.remeasure import bench_again
from kvgate_reports.compare.statistics import Policy
from kvgate_reports.files import check_outputs, write_atomically
from kvgate_reports.status import BadInput, CouldNotRun, Status


def main(argv: Sequence[str]) -> int:
    parser = new_parser("compare", __doc__)
    add = parser.add_argument
    add("base", type=Path, help="results, or a folder of shards; alone, a `bench --against` file")
    add("new", type=Path, nargs="?", help="results of the new build")
    for name, meaning in (
        ("tolerance", "a change must be shown to exceed this"),
        ("resolution", "`same` rules out a change of this size"),
        ("must_see", "a pass rules out a slowdown of this size on every case"),
        ("false_alarms", "chance of any false `slower` in the run"),
    ):
        default = getattr(Policy, name)
        option, told = "--" + name.replace("_", "-"), f"{meaning} (default {default * 100:g})"
        add(option, type=percentage, default=default, metavar="PERCENT", help=told)
    add(
        "--remeasure",
        type=at_least(2),
        metavar="WORKERS",
        help="load the kernels that a `bench --against` file names, and time the suspects again",
    )
    add("--device", help="where to time them again, such as cuda:1")
    add("--strict", action="store_true", help="exit with 3 if a case is inconclusive")
    add("--other-device", action="store_true", help="accept runs from different device models")
    add("--markdown", type=Path, metavar="FILE", help="write a pull-request comment")
    add("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    parser.set_defaults(run=_compare)
    return dispatch(parser, argv)


def _load(path: Path) -> results.Results:
    run = results.load_run(path)
    if run.never_started:
        raise CouldNotRun(f"{path}: this run did not happen: {run.error}")
    return run


def _compare(arguments: argparse.Namespace) -> Status:
    policy = Policy(
        arguments.false_alarms, arguments.tolerance, arguments.resolution, arguments.must_see
    )
    check_outputs([arguments.markdown, arguments.junit], [arguments.base, arguments.new])
    if arguments.remeasure and arguments.new:
        # Two files may name one path that was rebuilt, and a kernel is never slower than itself.
        raise BadInput("--remeasure needs both builds: give it one file from `bench --against`")
    base = _load(arguments.base)
    if arguments.new:
        chosen = pairs.between(base, _load(arguments.new), arguments.other_device)
    else:
        chosen = pairs.within(base)
    if not chosen:
        raise BadInput(f"{arguments.base}: names no kernel")
    again = partial(bench_again, workers=arguments.remeasure, device=arguments.device)
    outcome = gate.judge(chosen, policy, arguments.strict, again if arguments.remeasure else None)
    if arguments.markdown:
        write_atomically(arguments.markdown, render.markdown(outcome))
    if arguments.junit:
        write_atomically(arguments.junit, junit(outcome))
    print(render.terminal(outcome), end="")
    return outcome.status
