import shlex

import pytest

SMALL = "paged_attention/batch=2,len=300:64"
EMPTY = "paged_attention/batch=2,len=0"


def test_a_read_past_the_page_table_names_the_buffer_side_and_distance(kvgate):
    finding = kvgate("check", SMALL, "--kernel", "faults:table_overread").finding
    assert finding["kind"] == "out_of_bounds_read"
    assert finding["details"] == {
        "buffer": "page_table",
        "buffer_bytes": 2 * 19 * 4,
        "distance_bytes": 4,
        "side": "end",
    }
    assert finding["repeats"] == "every time"


@pytest.mark.parametrize("kv", ["bf16", "fp8"])
def test_one_dropped_key_of_131072_fails(kvgate, kv):
    case = f"paged_attention/len=131072,heads=2,kv_heads=1,dim=64,kv={kv},data=census"
    run = kvgate("check", case, "--kernel", "faults:dropped_key", "--check", "values")
    assert run.finding["kind"] == "wrong_value"
    assert kvgate("check", case, "--kernel", "faults:none", "--check", "values").status == 0


@pytest.mark.parametrize("operator", ["paged_attention", "mla_decode"])
def test_a_softmax_scale_two_percent_off_fails(kvgate, operator):
    run = kvgate(
        "check", f"{operator}/len=300", "--kernel", "faults:scale_off", "--check", "values"
    )
    assert run.finding["kind"] == "wrong_gain"


def test_a_crash_costs_one_case_and_the_run_goes_on(kvgate):
    run = kvgate(
        "check", SMALL, EMPTY, "--kernel", "faults:crash", "--kernel", "cpu", "--jobs", "1"
    )
    assert run.finding["kind"] == "crash"
    assert {r["verdict"] for r in run.records if r["kernel"] == "cpu"} == {"pass"}
    assert run.document["findings"][0]["cases"] == 2


def test_a_hang_on_one_device_is_met_while_the_next_is_prepared(kvgate, misbehaving):
    case = "paged_attention/batch=2,len=0,placement=requests-2"
    flags = "--kernel", f"{misbehaving}:stalls", "--check", "placement", "--timeout", "0.3"
    assert kvgate("check", case, *flags).finding["kind"] == "hang"


def test_a_hang_meets_the_watchdog(kvgate):
    assert (
        kvgate("check", SMALL, "--kernel", "faults:hang", "--timeout", "0.3").finding["kind"]
        == "hang"
    )


@pytest.mark.parametrize(
    ("kernel", "kind", "details"),
    [
        (
            "reads_before",
            "out_of_bounds_read",
            {"buffer": "lengths", "side": "start", "distance_bytes": 16},
        ),
        ("reads_far", "out_of_bounds_read", {"buffer": "q", "side": "end", "distance_bytes": 4096}),
        (
            "writes_past",
            "out_of_bounds_write",
            {"buffer": "out", "side": "end", "distance_bytes": 6},
        ),
        ("writes_input", "input_modified", {"buffer": "q", "offset_bytes": 2}),
        ("uses_freed", "use_after_free", {"buffer": "kernel_memory"}),
        ("wild", "crash", {}),
        ("exits", "crash", {}),
        ("complains", "error", {}),
    ],
)
def test_each_misbehaviour_has_its_finding(kvgate, misbehaving, kernel, kind, details):
    finding = kvgate(
        "check", EMPTY, "--kernel", f"{misbehaving}:{kernel}", "--check", "guard"
    ).finding
    assert finding["kind"] == kind
    assert finding["details"].items() >= details.items()


def test_canaries_see_writes_and_not_reads(kvgate, misbehaving):
    def run(kernel):
        return kvgate(
            "check",
            EMPTY,
            "--kernel",
            f"{misbehaving}:{kernel}",
            "--guard",
            "canary",
            "--check",
            "guard,values",
        )

    assert run("right").status == 0
    assert run("reads_far").status == 0
    assert run("writes_past").finding["kind"] == "out_of_bounds_write"
    assert run("writes_input").finding["kind"] == "input_modified"


def test_max_faults_stops_a_kernel_and_says_so(kvgate):
    run = kvgate(
        "check",
        "smoke",
        "--filter",
        "paged_attention",
        "--kernel",
        "faults:table_overread",
        "--max-faults",
        "1",
        "--jobs",
        "1",
    )
    assert run.document["summary"]["fail"] == 1
    assert "--max-faults 1" in run.records[-1]["reason"]
    assert "no room to trace it" in run.finding["message"]


def test_a_failure_that_needs_an_earlier_case_records_it(kvgate, misbehaving):
    cases = [EMPTY, "paged_attention/batch=3,len=0"]
    flags = ["--kernel", f"{misbehaving}:remembers", "--jobs", "1", "--check", "values"]
    finding = kvgate("check", *cases, *flags).finding
    assert finding["repeats"] == "only after earlier cases"
    assert finding["details"]["earlier_cases"] == EMPTY
    assert kvgate(*shlex.split(finding["again"])[1:]).status == 1


def test_the_command_to_reproduce_survives_an_odd_path(kvgate, misbehaving, tmp_path):
    odd = tmp_path / "it's $HOME, a:b" / "mine.so"
    odd.parent.mkdir()
    odd.write_bytes(misbehaving.read_bytes())
    first = kvgate("check", EMPTY, "--kernel", f"{odd}:writes_past").finding
    assert kvgate(*shlex.split(first["again"])[1:]).finding["message"] == first["message"]


def test_unsupported_is_no_pass_and_require_makes_it_fail(kvgate, misbehaving):
    flags = ["paged_attention/kv=fp8", "--kernel", f"{misbehaving}:right"]
    run = kvgate("check", *flags)
    assert run.status == 3
    assert "kv_e4m3" in run.records[0]["reason"]
    assert kvgate("check", *flags, "--require", "*fp8*").finding["kind"] == "required"


def test_one_wrong_run_is_not_blamed_on_unused_memory(kvgate, misbehaving):
    kernel = f"--kernel={misbehaving}:stumbles"
    run = kvgate("check", "paged_attention/len=0", "--check=poison", kernel)
    assert run.finding["kind"] == "wrong_value"


def test_work_on_a_stream_that_the_call_does_not_wait_for_gets_no_time(kvgate, misbehaving):
    kernel = f"--kernel={misbehaving}:leaves_work"
    run = kvgate("bench", "paged_attention/len=0", "--workers=1", "--samples=1", kernel)
    assert run.finding["cause"] == "work is left on another stream or thread"
