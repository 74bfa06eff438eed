import csv
import io
import json

import pytest
from generated import case_ids, document, failed, record, save, timed

A, B, C = case_ids(3)
NAME = f"mine/{A}"


@pytest.fixture
def export(report, tmp_path):
    def run(name, records=None):
        records = records or [timed(A, [99, 100, 102]), failed(B), record(C, "unsupported")]
        return report("export", save(tmp_path / "in.json", document(records)), "--format", name)

    return run


def test_google_benchmark_has_a_repetition_for_each_worker(export):
    rows = json.loads(export("google-benchmark").out)["benchmarks"]
    assert [(row["name"], row["run_type"], row["real_time"]) for row in rows] == [
        *((NAME, "iteration", time) for time in (99, 100, 102)),
        (f"{NAME}_median", "aggregate", 100),
    ]
    assert (rows[1]["time_unit"], rows[1]["bytes_per_second"]) == ("us", 2.5e12)


def test_github_action_benchmark(export):
    (row,) = json.loads(export("github-action-benchmark").out)
    assert (row["name"], row["value"], row["unit"], row["range"]) == (NAME, 100, "us", "± 1.5")


def test_bencher_takes_nanoseconds(export):
    assert json.loads(export("bencher").out) == {NAME: [{"measures": {"latency": {"value": 1e5}}}]}
    latency = {"value": 100_000, "lower_value": 99_000, "upper_value": 102_000}
    assert json.loads(export("bencher-v0").out) == {NAME: {"latency": latency}}


def test_flashinfer_traces_cover_only_what_its_definitions_describe(export):
    case = "paged_attention/batch=3,len=65:128:1,page=64"
    done = export("flashinfer-bench", [timed(case, [50]), failed(B), timed(f"{A},kv=fp8", [9])])
    good, bad = map(json.loads, done.out.splitlines())
    assert good["definition"] == "gqa_paged_decode_h32_kv8_d128_ps64"
    assert good["workload"]["axes"]["num_kv_indices"] == 2 + 2 + 1
    assert good["evaluation"]["performance"] == {"latency_ms": 0.05}
    assert bad["evaluation"]["status"] == "INCORRECT_NUMERICAL"
    assert "left out 1 result" in done.err


def test_csv_has_every_record_and_no_formula(export):
    records = [timed(A, [100]), failed(B, '=cmd|"x",\nnext')]
    first, second = csv.DictReader(io.StringIO(export("csv", records).out))
    assert (first["case"], float(first["gb_per_s"])) == (A, 2500)
    assert second["message"] == '\'=cmd|"x",\\nnext'


def test_results_without_timings_are_refused(export):
    done = export("bencher", [record(A)])
    assert (done.status, "kvgate bench" in done.err) == (2, True)
