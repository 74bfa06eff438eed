import json

import pytest

KINDS = ["remote", "heads", "requests", "context", "interleaved", "layers", "pipeline"]
SHAPES = {
    "paged_attention": "batch=3,len=130:0:17,tokens=3,heads=16,kv_heads=2,dim=64",
    "mla_decode": "batch=3,len=130:0:17,tokens=2,page=16,kv=fp8",
    "paged_mqa_logits": "batch=3,len=130:0:17,tokens=2,page=16",
}


def placed(operator, placement):
    return f"{operator}/{SHAPES[operator]},placement={placement}"


@pytest.mark.parametrize("operator", SHAPES)
def test_every_placement_passes_and_is_in_the_gate(kvgate, operator):
    placements = {f"{kind}-{devices}" for kind in KINDS for devices in (2, 4, 8)}
    run = kvgate("check", *(placed(operator, placement) for placement in placements))
    assert [record["verdict"] for record in run.records] == ["pass"] * len(placements), run.stdout
    assert {record["facts"]["real_gpus"] for record in run.records} == {0}
    gate = json.loads(kvgate("list", "cases", "gate", "--filter", operator, "--json").stdout)
    assert {case["axes"]["placement"] for case in gate} == placements | {"single"}


def test_the_census_allows_for_what_each_device_rounds(kvgate):
    cases = [
        f"mla_decode/len=406,tokens=2,page={page},splits=1,data=census,placement={kind},seed={seed}"
        for kind in ("interleaved-2", "interleaved-8", "context-2", "context-8")
        for page in (4, 64)
        for seed in (320, 1, 2)
    ]
    run = kvgate("check", *cases)
    assert run.status == 0, run.stdout
    dropping = kvgate("check", *cases, "--kernel", "faults:dropped_key")
    assert {record["verdict"] for record in dropping.records} == {"fail"}


@pytest.mark.parametrize("kind", KINDS)
def test_every_placement_notices_a_wrong_answer(kvgate, kind):
    run = kvgate("check", placed("paged_attention", f"{kind}-4"), "--kernel", "faults:scale_off")
    assert run.finding["kind"].startswith("wrong_")


@pytest.mark.parametrize(
    ("kernel", "case", "kind", "words"),
    [
        (
            "table_on_other_device",
            placed("paged_attention", "layers-2"),
            "wrong_device",
            ["page_table", "device 0", "device 1"],
        ),
        (
            "logits_buffer_on_first_device",
            placed("paged_mqa_logits", "heads-4"),
            "wrong_device",
            ["logits", "device 0", "device 1"],
        ),
        (
            "handover_unawaited",
            placed("paged_attention", "pipeline-2"),
            "missing_order",
            ["lengths", "device 0 to device 1", "not awaited"],
        ),
        (
            "handover_reused",
            placed("paged_attention", "pipeline-2"),
            "missing_order",
            ["lengths", "earlier call"],
        ),
        (
            "write_order_unchecked",
            "block_sparse_attention/len=256,heads=2,kv_heads=2,bundle=ordered",
            "not_refused",
            ["dq_write_order", "device 1", "device 0"],
        ),
    ],
)
def test_an_incident_fails_and_its_twin_passes(kvgate, kernel, case, kind, words):
    flags = [
        "check",
        case,
        "--check",
        "placement" if "placement" in case else "refusal",
        "--kernel",
    ]
    finding = kvgate(*flags, f"faults:{kernel}").finding
    assert (finding["kind"], finding["repeats"]) == (kind, "every time")
    assert all(word in finding["message"] for word in words), finding["message"]
    assert kvgate(*flags, f"faults:{kernel}_fixed").status == 0


def test_more_real_gpus_than_there_are_is_not_run(kvgate):
    run = kvgate("check", placed("mla_decode", "heads-2") + ",gpus=real")
    assert run.status == 3
    assert "2 real GPUs" in run.records[0]["reason"]


def test_a_timing_on_shared_hardware_says_so(kvgate):
    run = kvgate("bench", placed("paged_attention", "context-2"), "--samples", "1")
    assert run.status == 0
    assert "not scaling" in run.stdout
    assert {"transfer_us", "host_merge_us", "topology"} <= run.records[0]["facts"].keys()
