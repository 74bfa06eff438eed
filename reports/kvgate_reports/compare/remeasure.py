"""Timing suspects again with `kvgate bench`."""

import sys
import tempfile
from pathlib import Path

from kvgate_reports import harness
from kvgate_reports.compare import pairs
from kvgate_reports.compare.pairs import Pair
from kvgate_reports.status import BadInput, CouldNotRun
from kvgate_reports.text import count


def bench_again(pair: Pair, cases: list[str], workers: int, device: str | None) -> Pair:
    if not (pair.new.kernel.given and pair.base.kernel.given):
        raise BadInput("the results do not say how their kernels were loaded")
    if options := [case for case in cases if case.startswith("-")]:
        raise BadInput(f"not a case id: {options[0]}")
    first = next(record for record in pair.new.records.values() if record.case == cases[0])
    samples = max(map(len, first.workers()), default=0)
    print(f"measuring {count(len(cases), 'suspect')} again in {workers} workers", file=sys.stderr)
    arguments = [
        "bench",
        *cases,
        f"--kernel={pair.new.kernel.given}",
        f"--against={pair.base.kernel.given}",
        f"--device={device or first.device}",
        f"--workers={workers}",
        *([f"--samples={samples}"] if samples else []),
    ]
    with tempfile.TemporaryDirectory() as folder:
        run = harness.run(arguments, Path(folder) / "again.json")
    if run.environment.model != pair.new.run.environment.model:
        raise CouldNotRun(
            f"the results are from {pair.new.run.environment.model},"
            f" and this machine has {run.environment.model}"
        )
    fresh = pairs.within(run)[0]
    for then, now in ((pair.base.kernel, fresh.base.kernel), (pair.new.kernel, fresh.new.kernel)):
        if then.hash and then.hash != now.hash:
            raise BadInput(f"{then.given} has changed since these results; run `bench` again")
    return fresh
