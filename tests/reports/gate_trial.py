"""The gate with default flags on a real GPU: a build against itself, and against planted slowdowns.

    KERNELS=LIBRARY gate_trial.py measure FOLDER slowed.so RUNS [SUITE [OPTION...]]
    gate_trial.py judge FOLDER

Each run of `bench` times three sets of three kernels: the library, the library with 5% on one row,
and with 2% on every row. An idle kernel takes over a microsecond, so short rows cannot be slowed.
"""

import os
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

import msgspec

from kvgate_reports import results
from kvgate_reports.compare import gate
from kvgate_reports.compare.pairs import Pair, Side
from kvgate_reports.compare.statistics import Policy

SETS = 3  # The workers of a fourth do not fit in 80 GB.
ONE_ROW, EVERY_ROW = 0.05, 0.02


def measure(folder, slowed, runs, suite="board", *options):
    def bench(name, kernels, *more):
        out = folder / f"{name}.json"
        words = [f"--kernel={kernels[0]}", *(f"--against={each}" for each in kernels[1:])]
        command = ["kvgate", "bench", suite, *words, *options, *more, f"--out={out}"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        run = results.load(out)
        print(name, flush=True)
        return [list(Side(run, kernel).records.values()) for kernel in run.kernels]

    def variant(cycles):
        return f"{slowed},idle={'_'.join(map(str, cycles))}"

    def cycles(row, change):
        time, clock = plain[row].timing.median_us, (plain[row].facts or {}).get("sm_clock_mhz", 0)
        left = change * time - overhead
        return round(max(left, 0) * clock) if left > -0.001 * time else "x"

    library = os.environ["KERNELS"]
    plain, idle = bench("calibration", [library, variant([0] * 40)], "--workers=3")
    both = zip(plain, idle, strict=True)
    overhead = statistics.median(b.timing.median_us - a.timing.median_us for a, b in both)
    rows = range(len(plain))
    long = [row for row in rows if cycles(row, ONE_ROW) != "x"]
    for run in range(int(runs)):
        kernels = []
        for number in range(SETS * run, SETS * (run + 1)):
            chosen = long[number * len(long) // (SETS * int(runs))]
            one = [cycles(row, ONE_ROW) if row == chosen else "x" for row in rows]
            kernels += [library, variant(one), variant(cycles(row, EVERY_ROW) for row in rows)]
        bench(f"run-{run}", kernels)


def scaled(run, kernel, change):
    """The same measurement, with this kernel's samples multiplied."""
    document = msgspec.json.decode(msgspec.json.encode(run))
    for record in document["results"]:
        if record["kernel"] == kernel.name:
            samples = record["timing"]["samples"]
            record["timing"]["samples"] = [[t * (1 + change) for t in each] for each in samples]
    return results.parse(msgspec.json.encode(document), "scaled")


def judge(folder):
    statuses = {kind: Counter() for kind in ("itself", "one row", "long rows", "all rows, scaled")}
    for run in map(results.load, sorted(folder.glob("run-*.json"))):
        for first in range(0, 3 * SETS, 3):
            base, one, every = run.kernels[first : first + 3]
            other = run.kernels[(first + 3) % (3 * SETS)]
            trials = (run, other), (run, one), (run, every), (scaled(run, other, EVERY_ROW), other)
            said = []
            for kind, (source, new) in zip(statuses, trials, strict=True):
                outcome = gate.judge([Pair(Side(source, base), Side(source, new))], Policy())
                statuses[kind][int(outcome.status)] += 1
                rows = list(outcome.comparisons[0].timed.values())
                words = new.given.partition("idle=")[2].split("_")
                planted = [row for row, word in zip(rows, words, strict=False) if word.isdecimal()]
                change = statistics.median(row.estimate.change for row in planted or rows)
                name = planted[0].record.name if len(planted) == 1 else len(planted or rows)
                said.append(f"{kind} ({name}) {change:+.1%}: {int(outcome.status)}")
            print("; ".join(said))
    for kind, counts in statuses.items():
        print(f"{kind}: exit statuses {dict(counts)}")


if __name__ == "__main__":
    {"measure": measure, "judge": judge}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
