from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from generated import (
    case_ids,
    commit_of,
    date_of,
    document,
    failed,
    kernel,
    planted_night,
    planted_steps,
    record,
    save,
    timed,
    write_history,
)

from kvgate_reports.history import store

A, B = case_ids(2)


def slow_fp8_pages(first, last=1000, factor=1.1):
    return lambda night, case: factor if first <= night < last and "page=64,kv=fp8" in case else 1


def test_adding_is_idempotent_and_safe_in_parallel(report, history, tmp_path):
    files = [save(tmp_path / f"{night}.json", document([record(A)], night)) for night in range(4)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: store.add(history, file), files * 8))
    assert report("history", "add", history, *files).out.count("already there") == 4
    kept = sorted(path.read_bytes() for path in history.rglob("*") if path.is_file())
    assert kept == sorted(file.read_bytes() for file in files)


def test_bad_files_are_named_and_skipped(report, summary, history, tmp_path):
    good = save(tmp_path / "good.json", document([record(A)]))
    (tmp_path / "cut.json").write_bytes(good.read_bytes()[:99])
    done = report("history", "add", history, tmp_path / "cut.json", good)
    assert (done.status, "cut.json" in done.err) == (2, True)
    assert summary(0).status == 0
    (history / "foreign.json").write_text('{"name": "other"}')
    (history / "later.json").write_text('{"schema_version": 7}')
    done = summary(0)
    assert done.status == 2
    assert "foreign.json: not a kvgate results file" in done.err
    assert "upgrade kvgate" in done.err


def test_shards_merge_across_midnight_and_a_missing_one_is_noticed(summary, history):
    def shard(index, case, started):
        content = document([record(case)], shard={"index": index, "count": 2}, started=started)
        save(history / f"{index}.json", content)

    shard(1, A, f"{date_of(0)}T23:50:00Z")
    assert (summary(0).status, summary(0).events[0]["title"]) == (3, "missing shard 2 of 2")
    shard(2, B, f"{date_of(1)}T00:10:00Z")
    assert (summary(0).status, summary(0).events) == (0, [])


def test_a_failure_is_new_then_ongoing_then_fixed(summary, history):
    nights = [record(A), failed(A), record(A, "not_run"), failed(A), record(A), record(A)]
    seen = []
    for night, first in enumerate(nights):
        save(history / f"{night}.json", document([first, record(B)], night))
        done = summary(night)
        seen.append((done.status, [state for state, _ in done.states]))
        assert all(e["since"] == date_of(1) for e in done.events if e["kind"] == "failure")
    assert seen == [
        (0, []),
        (1, ["new"]),
        (3, ["ongoing", "infrastructure"]),
        (4, ["ongoing"]),
        (0, ["fixed"]),
        (0, []),
    ]


@pytest.mark.parametrize("tonight", [[record(A)], [record(A), record(B, "unsupported")]])
def test_lost_cases_are_trouble(summary, history, tonight):
    save(history / "0.json", document([record(A), record(B)]))
    save(history / "1.json", document(tonight, 1))
    assert summary(1).states == [("new", "lost")]


def test_a_dropped_operator_is_trouble(summary, history):
    save(history / "0.json", document([record(A), record("topk/len=9")]))
    save(history / "1.json", document([record(A)], 1, kernels=[kernel(features=[])]))
    assert summary(1).status == 1


REVISED = [{"name": "nightly", "version": 2, "hash": "bb"}]


@pytest.mark.parametrize(
    ("records", "more", "said"),
    [
        ([record(A)], {}, "vanished"),
        ([record(A), record(B)], {"kernels": [kernel(exp="polynomial")]}, "exp went from"),
        ([record(A), record(B, declaration={"exp": "polynomial"})], {}, "through query"),
        ([record(A), record(B)], {"unchecked": ["window never ran"]}, "window never ran"),
        ([record(A), record(B)], {"operators": {"acme.norm": {"hash": "b"}}}, "acme.norm"),
    ],
)
def test_a_loss_stays_open_until_it_is_undone(summary, history, records, more, said):
    usual = {"kernels": [kernel(exp="hardware")], "operators": {"acme.norm": {"hash": "a"}}}
    for night, status in enumerate([0, 1, 4, 0]):
        whole = document([record(A), record(B)], night, **usual)
        save(
            history / f"{night}.json", document(records, night, **usual | more) if status else whole
        )
        done = summary(night)
        assert (done.status, said in done.out) == (status, status > 0), done.out


@pytest.mark.parametrize(("before", "status"), [(record(B), 0), (failed(B), 1)])
def test_a_revised_suite_may_drop_only_cases_that_pass(summary, history, before, status):
    save(history / "0.json", document([record(A), before]))
    save(history / "1.json", document([record(A)], 1, suites=REVISED))
    assert summary(1).status == status


def test_a_kernel_that_leaves_its_job_is_a_loss(summary, history):
    both = document([record(A), record(A, kernel="other")], kernels=[kernel(), kernel("other")])
    save(history / "0.json", both)
    save(history / "1.json", document([record(A)], 1))
    assert summary(1).states == [("new", "lost")]


def test_a_run_that_could_not_start_is_never_green(summary, history):
    save(history / "0.json", document([record(A)]))
    late = {"started": f"{date_of(0)}T05:00:00Z", "kernels": [], "suites": []}
    save(history / "1.json", document([], error="no GPU", complete=False, **late))
    assert (summary(0).status, "no GPU" in summary(0).out) == (3, True)
    save(history / "2.json", document([record(A)], 1))
    assert summary(1).status == 0


def test_a_run_that_could_not_go_on_keeps_its_failures(report, summary, history):
    good = save(history / "0.json", document([record(A), record(B)]))
    cut = save(history / "1.json", document([failed(A)], 1, error="disk full", complete=False))
    assert (summary(1).status, report("compare", good, cut).status) == (1, 1)


def test_shards_of_two_builds_are_not_one_run(summary, history):
    for index, case in enumerate((A, B), start=1):
        more = {"shard": {"index": index, "count": 2}, "kernels": [kernel() | {"hash": case}]}
        save(history / f"{index}.json", document([record(case)], **more))
    assert summary(0).status == 3


def test_a_job_of_weekdays_is_not_missed_at_weekends(summary, history):
    for night in (night for night in range(4, 30) if night % 7 not in (2, 3)):
        save(history / f"{night}.json", document([record(A)], night))
    assert [summary(night).status for night in (29, 30, 31, 32)] == [0, 0, 0, 3]


def test_a_model_is_missed_only_if_it_has_a_job_of_its_own(summary, history):
    for night in range(12):
        name = "H100" if night % 2 and night < 8 else "H200"
        save(history / f"{night}.json", document([record(A)], night, {"name": name}))
    assert summary(11).status == 0
    for night in range(9):
        save(history / f"a{night}.json", document([record(A)], night, {"name": "A100"}))
    assert [(e["device"], e["kind"]) for e in summary(11).events] == [("A100", "missing")]


def test_each_kernel_of_a_job_has_its_own_failures(summary, history):
    records = [failed(A), failed(A) | {"kernel": "other"}]
    save(history / "0.json", document(records, kernels=[kernel(), kernel("other")]))
    assert [event["notes"] for event in summary(0).events] == [["in mine"], ["in other"]]


def test_missing_nights(summary, history):
    for night in (0, 1, 2):
        save(history / f"{night}.json", document([record(A)], night))
    assert (summary(2).status, summary(3).status) == (0, 3)
    save(history / "4.json", document([record(A)], 4))
    assert summary(4).events[0]["since"] == date_of(3)


def test_a_weekly_job_is_not_missed_in_between(summary, history):
    for night in (0, 7, 14):
        save(history / f"{night}.json", document([record(A)], night))
    assert (summary(20).status, summary(21).status) == (0, 3)


def test_a_slowdown_is_new_then_ongoing_then_fixed(summary, history):
    write_history(history, 26, 80, slow_fp8_pages(20, 24))
    seen = []
    for night in range(25, 18, -1):
        done = summary(night)
        seen.insert(0, (done.status, [state for state, kind in done.states if kind == "slower"]))
        (history / f"bench-{night:03}.json").unlink()
        if night == 22:
            (event,) = done.events
    ongoing = (4, ["ongoing"])
    assert seen == [(0, []), (1, ["new"]), ongoing, ongoing, ongoing, (0, ["fixed"]), (0, ["past"])]
    assert event["shared"] == {"page": "64", "kv": "fp8"}
    assert (event["good_commit"], event["bad_commit"]) == (commit_of(19), commit_of(20))
    assert len(event["cases"]) == 8


def test_a_slowdown_can_be_acknowledged_and_the_next_one_still_counts(report, summary, history):
    write_history(history, 20, 40, slow_fp8_pages(10))
    assert report("history", "acknowledge", history, date_of(3), "--reason", "x").status == 2
    accept = ("history", "acknowledge", history, date_of(10), "--reason", "fixes a race")
    assert report(*accept, "--filter", "*splits=4").status == 0
    assert summary(19).states == [("ongoing", "slower"), ("acknowledged", "slower")]
    assert report(*accept).status == 0
    assert (summary(19).status, "fixes a race" in summary(19).out) == (0, True)
    first, second = slow_fp8_pages(10), slow_fp8_pages(20)
    write_history(history, 21, 40, lambda *at: first(*at) * second(*at))
    assert summary(20).status == 1


def test_the_floor_kernel_tells_the_machine_from_the_code(summary, history):
    write_history(
        history,
        21,
        40,
        machine=lambda night: 1.12 if night >= 20 else 1,
        driver=lambda night: "590.2" if night >= 20 else "580.1",
    )
    done = summary(20)
    assert (done.status, done.states) == (3, [("infrastructure", "machine")])
    assert "driver changed from 580.1 to 590.2" in done.out


def test_one_odd_night_is_no_step(summary, history):
    write_history(history, 30, 40, slow_fp8_pages(15, 16, factor=2))
    assert summary(29).events == []


def test_times_from_another_timer_are_no_step(summary, history):
    for night in range(12):
        time, timer = (10, "cupti") if night < 6 else (12.4, "events")
        save(history / f"{night}.json", document([timed(A, [time], timer=timer)], night))
    assert summary(11).events == []


def test_planted_steps_are_placed_within_a_night_and_noise_gives_none(summary, history):
    nights = 60
    write_history(history, nights, 400, planted_steps(nights))
    found = {
        case: event["since"] for event in summary(nights - 1).events for case in event["cases"]
    }
    planted = {case: night for case in case_ids(400) if (night := planted_night(case, nights))}
    assert len(planted) > 10
    assert found.keys() == planted.keys()
    for case, night in planted.items():
        assert abs(date.fromisoformat(found[case]) - date.fromisoformat(date_of(night))).days <= 1
