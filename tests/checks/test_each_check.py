"""Each check, on a kernel that passes `guard` and `values` on the case, and on right kernels."""

import pytest

ATTENTION = "paged_attention/batch=2,len=300:100,heads=4,kv_heads=2,dim=64"
ONE_REQUEST = "paged_attention/len=128,heads=4,kv_heads=2,dim=64"
MLA = "mla_decode/batch=2,len=128:256,heads=4"
LOGITS = "paged_mqa_logits/batch=2,len=128:256,heads=8,dim=32"
TOPK = "topk/batch=2,len=5000,k=64"

FINDS = [
    ("poison", "value_tail_loaded", ATTENTION + ",unused=zero", "reads_unused"),
    ("layout", "unit_axis_stride", ONE_REQUEST, "out_of_bounds_read"),
    ("layout", "logits_overhang", "paged_mqa_logits/batch=2,len=600:64", "out_of_bounds_write"),
    ("huge", "page_offset_32", MLA, "crash"),
    ("huge", "logits_offset_32", LOGITS, "unwritten_output"),
    ("huge", "slot_offset_32", "ssm_update/heads=2,groups=1,dim=16", "crash"),
    ("edges", "window_unshifted", "conv_update/channels=64", "not_finite"),
    ("edges", "empty_row_divided", MLA, "not_finite"),
    ("edges", "both_states_empty", "merge_states/batch=2,heads=4", "not_finite"),
    ("equivalence", "partial_lse_base_2", MLA, "wrong_value"),
    ("equivalence", "variant_from_longest_query", "paged_attention/len=700", "batch_dependent"),
    ("equivalence", "splits_from_batch", "sparse_mla_decode/len=9,k=8", "batch_dependent"),
    ("graph", "fresh_metadata", MLA, "wrong_replay"),
    ("graph", "default_stream", ATTENTION, "wrong_replay"),
    ("graph", "logits_buffer_regrown", LOGITS, "use_after_free"),
    ("history", "counters_overlaid", ATTENTION, "history_dependent"),
    ("history", "counter_reset_late", TOPK, "history_dependent"),
    ("ordering", "staging_rewritten", ATTENTION, "race"),
    ("ordering", "handover_reused", ATTENTION, "race"),
    ("ordering", "hoisted_load", MLA, "race"),
    ("selection", "threshold_bin_overflow", TOPK, "wrong_value"),
]


@pytest.mark.parametrize(("check", "fault", "case", "kind"), FINDS)
def test_finds_what_a_plain_run_does_not(run, check, fault, case, kind):
    done = run("check", case, "--kernel", f"faults:{fault}", "--check", f"guard,values,{check}")
    failures = [(record["check"], record["finding"]["kind"]) for record in done.having("fail")]
    assert failures == [(check, kind)], done.text


def test_a_finding_names_its_variant_which_fails_by_itself(run):
    kernel = ("--kernel", "faults:empty_row_divided")
    finding = run("check", MLA, *kernel, "--check", "edges").having("fail")[0]["finding"]
    assert finding["message"].endswith("; with batch=32,len=0")
    assert run("check", finding["details"]["variant"], *kernel, "--check", "values").status == 1


def test_a_kernel_that_is_wrong_in_a_plain_run_has_one_finding(run):
    done = run("check", ATTENTION + ",data=census", "--kernel", "faults:dropped_key")
    assert len(done.having("fail")) > 5
    assert len(done.document["findings"]) == 1, done.text


@pytest.mark.parametrize("op", ["topk", "token_filter", "rejection_sampling"])
def test_every_stock_check_takes_rows_that_are_far_apart(run, op):
    size = "len=3000" if op == "topk" else "vocab=100"
    done = run("check", f"{op}/batch=5,{size},views=huge")
    assert done.status == 0, done.text
    assert "ordering" in {record["check"] for record in done.having("pass")}


def test_the_planted_kernels_pass_with_no_switch_on(run):
    done = run("check", "smoke", "--kernel", "faults:none")
    assert done.status == 0, done.text


@pytest.mark.parametrize(
    ("twin", "case"),
    [
        ("handover_reused_fixed", ATTENTION),
        ("handover_unawaited_fixed", ATTENTION),
        ("table_on_other_device_fixed", ATTENTION),
        ("tile_page_ids_fixed", MLA + ",page=32,kv=fp8"),
        ("logits_overhang_fixed", LOGITS + ",cache=preshuffled"),
        ("logits_buffer_regrown_fixed", LOGITS),
        ("logits_buffer_on_first_device_fixed", LOGITS),
    ],
)
def test_a_twin_with_the_fix_passes_every_check(run, twin, case):
    done = run("check", case, "--kernel", f"faults:{twin}")
    assert done.status == 0, done.text
    assert "ordering" in {record["check"] for record in done.having("pass")}


def test_the_usual_practice_sees_a_gross_error_and_no_stray_read(run):
    def status(fault, case):
        return run("check", case, "--kernel", f"faults:{fault}", "--check", "allclose").status

    assert status("none", ATTENTION) == 0
    assert status("table_overread", ATTENTION) == 0
    assert status("dropped_key", "paged_attention/len=4,heads=4,kv_heads=2") == 1


def test_the_sanitizer_does_not_pass_without_a_gpu(run):
    done = run("check", ATTENTION, "--check", "sanitizer")
    assert done.status == 3
    assert "compute-sanitizer" in done.having("not_run")[0]["reason"]
