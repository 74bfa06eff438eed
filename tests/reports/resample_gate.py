"""The gate's false alarms and power with default flags, by resampling measured workers.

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


def load(path):
    return json.loads(Path(path).read_text())["workers_us"]


def compare(pool, random, slowed=(), by=0.0, workers=5):
    """The status of one run. A worker keeps all its cases, so what slowed it is drawn with it."""
    chosen = random.choice(min(map(len, pool.values())), (2, workers), replace=False)
    records = []
    for case, times in pool.items():
        base, new = np.array(times)[chosen]
        records += [timed(case, new * (1 + by * (case in slowed)))]
        records += [timed(case, base, kernel="base")]
    content = document(records, kernels=[kernel(), kernel("base", "against")])
    pair = pairs.within(results.parse(msgspec.json.encode(content), "resampled"))
    return gate.judge(pair, Policy()).status


if __name__ == "__main__":
    pool, runs, random = load(sys.argv[1]), int(sys.argv[2]), np.random.default_rng(0)
    print(f"no change: {sum(compare(pool, random) == 0 for _ in range(runs))} of {runs} pass")
    failed = sum(compare(pool, random, pool, 0.02) == 1 for _ in range(runs))
    print(f"2% on every row: {failed} of {runs} fail")
    tried, caught = Counter(), Counter()
    for case in np.resize(list(pool), runs).tolist():
        tried[case] += 1
        caught[case] += compare(pool, random, [case], 0.05) == 1
    print(f"5% on one row: {caught.total()} of {runs} fail")
    for case in tried - caught:
        print(f"  {caught[case]} of {tried[case]}  {case}")
