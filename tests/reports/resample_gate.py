"""The gate's false alarms and power, by resampling measured workers.

    resample_gate.py WORKERS.json RUNS

The file gives, for each case, the medians of workers that all ran the same kernel.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
from generated import document, kernel, timed

from kvgate_reports import results
from kvgate_reports.compare import gate, pairs
from kvgate_reports.compare.statistics import Policy

WORKERS, WORKERS_AGAIN = 5, 10  # As in the pull-request job.


def load(path):
    return json.loads(Path(path).read_text())["workers_us"]


def compare(pool, random, slowed=None):
    """The verdicts of one run, in which the case `slowed` takes 3% longer."""

    def measure(cases, workers):
        records = []
        for case in cases:
            base, new = random.choice(pool[case], (2, workers))
            records += [timed(case, new * (1.03 if case == slowed else 1))]
            records += [timed(case, base, kernel="base")]
        content = document(records, kernels=[kernel(), kernel("base", "against")])
        return pairs.within(results.parse(msgspec.json.encode(content), "resampled"))[0]

    first = measure(pool, WORKERS)
    outcome = gate.judge([first], Policy(), again=lambda _, cases: measure(cases, WORKERS_AGAIN))
    return {case: row.verdict for (case, _), row in outcome.comparisons[0].timed.items()}


def long_cases(pool):
    return [case for case, times in pool.items() if min(times) > 50]


if __name__ == "__main__":
    pool, runs, random = load(sys.argv[1]), int(sys.argv[2]), np.random.default_rng(0)
    alike = [Counter(compare(pool, random).values()) for _ in range(runs)]
    print(f"false alarms: {sum(verdicts['slower'] > 0 for verdicts in alike)} of {runs} runs")
    print(f"verdicts: {dict(sum(alike, Counter()))}")
    tried, caught = Counter(), Counter()
    for case in np.resize(long_cases(pool), runs).tolist():
        tried[case] += 1
        caught[case] += compare(pool, random, case)[case] == "slower"
    print(f"3% slowdowns caught: {caught.total()} of {runs}")
    for case in tried:
        print(f"  {caught[case]} of {tried[case]}  {case}")
