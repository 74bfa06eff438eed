"""Telling code, card and noise apart."""

import numpy as np
import pytest
from generated import case_ids, commit_of, document, kernel, save, timed
from pool import Pool

from kvgate_reports.history import segments

SEEDS = range(4)
NIGHTS = 30
LAST = NIGHTS - 1


def blames(event, night):
    commits = [commit_of(number) for number in range(200)]
    return commits.index(event["good_commit"]) < night <= commits.index(event["bad_commit"])


def slower(done):
    return [event for event in done.open if event["kind"] == "slower"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cards", [1, 8, 1000])
def test_a_range_holds_the_guilty_commit_whatever_cards_ran(summary, history, cards, seed):
    pool = Pool(history, NIGHTS, cards, seed)
    pool.change(18, 20, card=3)
    pool.change(20, code={"page=1": 1.06})
    pool.write_all()
    done = summary(LAST)
    assert done.status == 4
    assert all(blames(event, 20) for event in slower(done))
    found = {case for event in slower(done) for case in event["cases"]}
    assert found == {case for case in pool.ids if "page=1" in case}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_card_of_another_lot_is_no_slowdown(summary, history, seed):
    pool = Pool(history, NIGHTS, 3, seed)
    pool.change(LAST, card=3)
    pool.write_all()
    assert summary(LAST).status == 0


def test_code_is_told_from_a_slower_card_that_came_with_it(summary, history):
    pool = Pool(history, NIGHTS, 1)
    pool.change(25, card=1, load=1.06, code={"splits=4": 1.07})
    pool.write_all()
    (event,) = summary(LAST).open
    assert (event["shared"], event["change"]) == ({"splits": "4"}, pytest.approx(0.07, abs=0.02))
    assert blames(event, 25)


def test_a_step_with_no_new_commit_is_not_the_codes(summary, history):
    pool = Pool(history, NIGHTS, 1)
    pool.change(LAST, commit=LAST - 1, code={"": 1.1})
    pool.write_all()
    assert summary(LAST).states == [("infrastructure", "machine")]


def test_a_faster_floor_makes_no_kernel_slower(summary, history):
    pool = Pool(history, NIGHTS, 1)
    pool.change(25, floor=0.9)
    pool.write_all()
    assert summary(LAST).status == 0


def test_an_unchanged_peer_is_a_control(summary, history):
    kernels = [kernel(), kernel("peer", "against") | {"hash": "1"}]
    for night in range(10):
        time = 100 + night % 2 * 0.1 + 10 * (night == 9)
        records = [timed(case_ids(1)[0], [time], kernel=each["name"]) for each in kernels]
        save(history / f"{night}.json", document(records, night, kernels=kernels))
    assert summary(9).status == 3


@pytest.mark.parametrize("busy", [5, LAST - 1, LAST])
def test_a_busy_night_hides_nothing(summary, history, busy):
    pool = Pool(history, NIGHTS, 1)
    pool.change(busy, busy + 1, load=1.8)
    pool.change(LAST, code={"splits=4": 1.1})
    pool.write_all()
    (event,) = slower(summary(LAST))
    assert (event["state"], event["shared"], blames(event, LAST)) == ("new", {"splits": "4"}, True)


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.2, 1)])
def test_a_renamed_kernel_is_followed(summary, history, factor, status):
    pool = Pool(history, NIGHTS, 2)
    pool.change(LAST, name="mine_v2", code={"": factor})
    pool.write_all()
    done = summary(LAST)
    assert (done.status, "mine became mine_v2" in done.out) == (status, status == 1)


def test_a_second_kernel_is_not_a_rename(summary, history):
    pool = Pool(history, 12, 1)
    pool.write_all()
    pool.change(11, name="slow_one", code={"": 2})
    pool.write(11, "b")
    assert summary(11).events == []


@pytest.mark.parametrize("first", [1, 2])
def test_a_gross_slowdown_needs_no_long_history(summary, history, first):
    pool = Pool(history, 8, 2)
    pool.change(first, code={"splits=4": 1.3})
    for night in range(8):
        pool.write(night)
        done = summary(night)
        assert done.status == (0 if night < first else 1 if night == first else 4), night
        assert all(blames(event, first) for event in done.open)


def test_a_slow_creep_adds_up_and_its_range_reaches_back(summary, history):
    pool = Pool(history, 50, 1)
    for night in range(20, 50):
        pool.change(night, code={"splits=4": 1.002 ** (night - 19)})
    pool.write_all()
    assert {case for e in slower(summary(49)) for case in e["cases"]} == set(pool.ids[10:15])


def test_cases_that_often_spike_wait_for_a_second_night(summary, history):
    pool = Pool(history, NIGHTS + 1, 1)
    for night in (6, 13, 21):
        pool.change(night, night + 1, code={"page=32,splits=4": 1.1})
    pool.change(LAST, code={"page=64,splits=4": 1.1})
    for night in range(NIGHTS):
        pool.write(night)
    assert (summary(LAST).status, summary(LAST).states) == (0, [("noted", "slower")])
    pool.write(NIGHTS)
    assert summary(NIGHTS).status == 1


def test_over_a_season_only_the_nights_with_news_are_red(summary, history):
    pool = Pool(history, 70, 4, seed=1)
    pool.change(20, 23, code={"splits=4": 1.06})
    pool.change(50, code={"page=64": 1.04})
    pool.change(51, code={"page=64": 1.1})
    for night in (10, 30, 40, 60):
        pool.change(night, night + 1, load=1.3)
    statuses = []
    for night in range(70):
        pool.write(night)
        statuses.append(summary(night).status)
    assert [night for night, status in enumerate(statuses) if status == 1] == [20, 50, 51]
    assert [night for night, status in enumerate(statuses) if status == 3] == [10, 30]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fit_is_generalised_least_squares(seed):
    random = np.random.default_rng(seed)
    states, variances = random.integers(5, size=40), random.uniform(1e-5, 1e-4, 5)
    step = np.arange(40) >= 25
    values = 0.08 * step + random.normal(0, 0.006, 5)[states] + random.normal(0, 0.002, 40)
    series = segments.Series(values, 0.002, states, variances, np.zeros(40, int))
    (jump,), spikes = segments.fit(series, np.full(40, 5.0))

    covariance = 0.002**2 * np.eye(40) + (states == states[:, None]) * variances[states]
    design = np.column_stack([np.ones(40), step])
    weighted = np.linalg.solve(covariance, design).T
    size = np.linalg.solve(weighted @ design, weighted @ values)[1]
    assert (jump, spikes) == ((25, 25, 25, pytest.approx(size)), {})
