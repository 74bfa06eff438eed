"""Right versions of the recurrent operators pass, and each typical mistake fails."""

import os
import random

import numpy as np
import pytest
from numpy_recurrent import run
from operator_calls import InvalidCaseError, open_call
from test_right_answers_pass import EVERY_CASE, draw

STEP = (
    "batch=3|1|7 tokens=1|2|5|3:0:1|64 drafts=off|on dtype=bf16|fp16 holes=off|zero|negative "
    "pool=dense|padded|transposed views=contiguous|fused|gapped order=shuffled|linear|reversed|huge"
)
MATRIX = f"{STEP} state=fp32|bf16|fp16 data=normal|slow|extreme"
AXES = {
    "delta_rule_decode": f"{MATRIX} heads=2|6 key_heads=2|1 key_dim=32|8|256 value_dim=16|8 "
    "decay=head|channel lower_bound=none|-5 beta_scale=1|2",
    "ssm_update": f"{MATRIX} heads=2|6 groups=2|1 state_size=32|8|256 dim=16|8 z=off|on",
    "conv_update": f"{STEP} channels=64|7|300 width=4|2|8 spare=0|2 bias=off|on "
    "activation=silu|none data=normal|extreme",
}
DELTA = "delta_rule_decode/batch=3,heads=4,key_heads=2,key_dim=32,value_dim=32"
SSM = "ssm_update/batch=3,heads=4,groups=2,dim=32,state_size=32"
CONV = "conv_update/batch=3,channels=256"


@pytest.mark.parametrize("op", AXES)
def test_numpy_agrees_with_the_reference(op: str) -> None:
    rng = random.Random(op)
    for _ in range(int(os.environ.get("KVGATE_TEST_CASES", "60"))):
        case = f"{op}/{draw(f'{AXES[op]} {EVERY_CASE}', rng)}"
        declaration = draw("carry=fp32|rounded products=fp32|rounded alignment=16|256", rng)
        assert run(open_call(case, declaration)).judge().message == "", f"{case} {declaration}"


@pytest.mark.parametrize(
    ("case", "mistake", "words"),
    [
        (DELTA, "transposed", "wrong value"),
        (DELTA, "heads interleaved", "wrong value: out"),
        (DELTA, "decay last", "wrong value"),
        (DELTA, "old state", "wrong value: out"),
        (DELTA, "not stored", "unwritten output: state_cache"),
        (DELTA + ",decay=channel", "decay by row", "wrong value"),
        (DELTA + ",data=slow", "decay in FP16", "wrong value"),
        (DELTA + ",data=extreme", "epsilon on the mean", "wrong value"),
        (DELTA + ",data=extreme", "no epsilon", "not finite"),
        (DELTA + ",data=extreme", "no threshold", "wrong value"),
        (DELTA + ",data=extreme,state=bf16", "through FP16", "not finite"),
        (DELTA + ",state=bf16", "truncated", "wrong value: state_cache"),
        (DELTA + ",tokens=3,drafts=on", "one slot", "state_cache at request"),
        (DELTA + ",tokens=3,drafts=on,holes=zero", "padded token", "the reserved slot is written"),
        (DELTA + ",tokens=3,drafts=on,holes=negative,order=linear", "padded token", "no token"),
        (SSM, "transposed", "wrong value"),
        (SSM, "heads interleaved", "wrong value: out"),
        (SSM + ",z=on", "skip ungated", "wrong value: out"),
        (SSM + ",data=extreme", "no threshold", "not finite"),
        (SSM + ",data=extreme", "step clamped", "wrong value"),
        (CONV, "weights reversed", "wrong value: out"),
        (CONV, "sum rounded", "wrong value: out"),
        (CONV + ",tokens=3,drafts=on", "no way back", "state_cache at request"),
        (CONV + ",spare=1", "spare cleared", "row 3"),
    ],
)
def test_a_mistake_fails(case: str, mistake: str, words: str) -> None:
    assert run(open_call(case)).judge().message == ""
    assert words in run(open_call(case), mistake).judge().message


@pytest.mark.parametrize(
    ("case", "key"), [(DELTA + ",tokens=4,state=bf16", "carry"), (CONV, "products")]
)
def test_rounding_passes_only_if_declared(case: str, key: str) -> None:
    assert run(open_call(case, f"{key}=rounded")).judge().message == ""
    undeclared = open_call(case)
    undeclared.declared[key] = "rounded"
    assert run(undeclared).judge().kind == "wrong_value"


@pytest.mark.parametrize(("declared", "kind"), [("untouched", "wrong_value"), ("scratch", "")])
def test_slot_0_is_scratch_only_if_declared(declared: str, kind: str) -> None:
    call = run(open_call(DELTA + ",holes=negative", f"null_slot={declared}"))
    call.tensors["state_cache"][0] = 1
    assert call.judge().kind == kind


def test_a_request_with_no_tokens_keeps_its_state() -> None:
    call = run(open_call(SSM + ",tokens=1:0"))
    call.tensors["state_cache"][call.tensors["slots"][1], 0, 0, 0] = 0
    assert "a slot that no token writes is changed" in call.judge().message


def test_the_bound_stays_tight_over_many_tokens() -> None:
    call = run(open_call(DELTA + ",tokens=64,beta_scale=2,data=slow"))
    assert call.judge().message == ""
    call.tensors["state_cache"][call.tensors["slots"]] *= np.float32(1.002)
    assert "state_cache" in call.judge().message


@pytest.mark.parametrize("case", [DELTA, SSM, CONV])
def test_inputs_do_not_depend_on_layout_poison_or_batch(case: str) -> None:
    def digests(more: str) -> list[int]:
        return run(open_call(f"{case.replace('batch=3', more)},tokens=2,drafts=on")).judge().digests

    plain = digests("batch=2")
    for layout in ["pool=padded", "views=fused", "views=gapped", "order=huge", "unused=zero"]:
        assert digests(f"batch=2,{layout}") == plain, layout
    assert digests("batch=1") == plain[:1]
    assert digests("batch=1,seed=1") != plain[:1]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("delta_rule_decode/heads=24", "key_heads=16 does not divide heads=24"),
        ("delta_rule_decode/lower_bound=1", "expected a number from -64"),
        ("ssm_update/groups=5", "groups=5 does not divide heads=64"),
        ("conv_update/tokens=65", "expected 1 to 64 tokens"),
        ("conv_update/channels=1,width=2,order=huge", "too small for order=huge"),
    ],
)
def test_a_case_that_makes_no_sense_is_refused(case: str, words: str) -> None:
    with pytest.raises(InvalidCaseError, match=words):
        open_call(case)
