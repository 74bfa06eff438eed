"""Whatever one value of a file is changed to, a command ends with a status and not a traceback."""

import copy
import random

import numpy as np
import pytest
from generated import case_ids, document, failed, save, timed
from nodes import node

ODD_VALUES = [None, 0, -1, 1e-300, 1e30, 10**18, "", "x", [], {}, True]
TRIALS = 120


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    )
    for key in keys:
        yield value, key
        if not (isinstance(value, list) and key > 1):
            yield from places(value[key])


def damaged(content, seed):
    chooser, content = random.Random(seed), copy.deepcopy(content)
    holder, key = chooser.choice(list(places(content)))
    if chooser.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chooser.choice(ODD_VALUES)
    return content


def night(number):
    records = [timed(case, [100 + number % 2 / 5] * 2, math_us=9) for case in case_ids(6)]
    records[0]["facts"] = {"sm_clock_mhz": 1980}
    return document([*records, failed("topk/len=3")], number, {"uuid": "a"})


@pytest.mark.filterwarnings("error")
def test_results(report, history, tmp_path):
    files = [save(history / f"{number}.json", night(number)) for number in range(6)]
    for seed in range(TRIALS):
        changed = save(files[seed % 6], damaged(night(seed % 6), seed))
        assert report("compare", files[seed % 6 - 1], changed).status in range(4), seed
        assert report("history", "summary", history).status in range(5), seed
        assert report("fleet", history, "--out", tmp_path / "out").status in range(4), seed
        save(changed, night(seed % 6))


@pytest.mark.filterwarnings("error")
def test_qualification_reports(report, tmp_path):
    sound = node(np.random.default_rng(0), 2, samples=4)
    save(tmp_path / "fleet/other/report.json", node(np.random.default_rng(1), 2, samples=4))
    for seed in range(TRIALS):
        changed = save(tmp_path / "fleet/report.json", damaged(sound, seed))
        assert report("qualify", "judge", changed, "--out", tmp_path / "a").status in range(4), seed
        assert report("fleet", changed.parent, "--out", tmp_path / "b").status in range(4), seed
