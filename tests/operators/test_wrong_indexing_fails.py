"""Each mistake in the indexer's logits, in top-k and in an append is caught and named."""

import numpy as np
import pytest
from numpy_operators import paged_mqa_logits, run
from operator_calls import open_call
from test_wrong_attention_fails import expect

LOGITS = "paged_mqa_logits/batch=2,len=100:300,tokens=2"


@pytest.mark.parametrize(
    ("floor", "scale_power", "words"),
    [
        (-np.inf, 1, "the ReLU is left out"),
        (0, 0, "the keys' scales are not applied"),
        (0, 2, "the keys' scales are applied twice"),
    ],
)
def test_logits_by_another_formula(floor: float, scale_power: int, words: str) -> None:
    call = open_call(LOGITS)
    paged_mqa_logits(call, floor, scale_power)
    expect(call, "wrong_value", words)


def test_logits_with_the_first_token_s_weights() -> None:
    call = open_call(LOGITS)
    call.tensors["weights"] = call.tensors["weights"][:, [0, 0]]
    expect(run(call), "wrong_value", "a row uses another's weights")
    expect(call, "wrong_value", "(2 of 4 rows wrong: token 1)")


def test_logits_two_percent_off_under_a_loose_bound() -> None:
    call = run(open_call("paged_mqa_logits/len=8192", "arithmetic=fp8_tensor_core"))
    call.tensors["logits"] *= 1.02
    expect(call, "wrong_gain", "logits is 2.00% too large")


def test_exact_logits_have_no_tolerance() -> None:
    call = run(open_call(f"{LOGITS},data=exact", "arithmetic=fp8_tensor_core"))
    row = call.tensors["logits"][3]
    row[7] = np.nextafter(row[7], np.inf)
    expect(call, "wrong_value", "request 1, token 1, position 7")


@pytest.mark.parametrize(("overhang", "kind"), [(189, "out_of_bounds_write"), (190, "")])
def test_logits_past_the_length_must_be_declared(overhang: int, kind: str) -> None:
    call = run(open_call(LOGITS, f"overhang={overhang}"))
    call.tensors["logits"][1, 100:290] = 0
    expect(call, kind, "190 elements past the row's length of 100" if kind else "")


def test_logits_past_4_gib_that_are_not_written() -> None:
    call = open_call(f"{LOGITS},views=gapped,order=huge")
    assert call.tensors["logits"].strides[0] * 3 > 2**32
    poison = call.tensors["logits"][3].copy()
    run(call).tensors["logits"][3] = poison
    expect(call, "unwritten_output", "request 1, token 1, position 0")


@pytest.mark.parametrize(
    ("row", "entry", "value", "words"),
    [
        (0, 0, 50, "an index is no position of its row"),
        (0, 0, -1, "an index is no position of its row"),
        (0, 0, 48, "a position is chosen twice"),
        (0, 0, 41, "a higher score is left out"),
        (1, 7, 1, "a row is not padded with -1"),
    ],
)
def test_topk_mistakes(row: int, entry: int, value: int, words: str) -> None:
    call = run(open_call("topk/batch=2,len=50:3,k=8,data=rising"))
    call.tensors["indices"][row, entry] = value
    expect(call, "wrong_value", words)


def test_topk_may_not_trade_a_higher_score_for_a_tie() -> None:
    call = run(open_call("topk/len=500,k=64,data=ties"))
    chosen, scores = call.tensors["indices"][0], call.tensors["logits"][0]
    spare = np.setdiff1d(np.flatnonzero(scores == 0), chosen)
    chosen[-1] = spare[0]
    expect(call, "", "")
    chosen[0] = spare[1]
    expect(call, "wrong_value", "a higher score is left out")


def test_topk_that_ranks_nan_first() -> None:
    call = open_call("topk/len=500,k=8,data=nan")
    call.tensors["indices"][0] = np.argsort(call.tensors["logits"][0])[-8:]
    expect(call, "wrong_value", "a NaN is chosen over a number")


def test_an_append_that_follows_a_negative_slot() -> None:
    call = open_call("kv_append/batch=2,len=20,holes=on,order=linear")
    call.tensors["slots"] = np.maximum(call.tensors["slots"], 0)
    expect(run(call), "out_of_bounds_write", "at byte 0 of page 0")


def test_an_append_that_skips_a_token() -> None:
    call = open_call("kv_append/batch=2,len=20")
    call.tensors["slots"] = call.tensors["slots"] * [1, -1]
    expect(run(call), "unwritten_output", "k_cache at token 1")


def test_an_append_with_k_s_scale_for_v() -> None:
    call = open_call("kv_append/len=20,kv=fp8")
    call.tensors["v_scale"] = call.tensors["k_scale"]
    expect(run(call), "wrong_value", "v_cache at token 0")


def test_an_append_that_does_not_round_its_scales() -> None:
    call = open_call("kv_append/len=20,target=latent,kv=656,pow2=on")
    call.features.remove("pow2_scales")
    expect(run(call), "wrong_value", "scale 0")


@pytest.mark.parametrize(
    ("entry", "value", "words"),
    [
        (0, 99, "an entry is no page of its query"),
        (1, 9, "a page is chosen twice"),
        (0, None, "a page that is always chosen is left out"),
        (1, None, "a higher score is left out"),
    ],
)
def test_mistakes_in_a_choice_of_pages(entry: int, value: int | None, words: str) -> None:
    call = run(open_call("select_pages/len=160,page=16,selected=3"))
    chosen = call.tensors["selected_pages"][2, 0]
    chosen[entry] = np.setdiff1d(range(10), chosen)[0] if value is None else value
    expect(call, "wrong_value", words)
    expect(call, "wrong_value", "head 2")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda call: call.features.append("neighbour_pairs"), "k_cache"),
        (lambda call: call.tensors.update(q_weight=call.tensors["k_weight"]), "q_out"),
        (lambda call: call.tensors.update(positions=call.tensors["positions"] - 1), "k_cache"),
        (lambda call: call.scalars.update(eps=1e-5), "k_cache"),
    ],
)
def test_mistakes_in_norm_and_rope(change, words: str) -> None:
    call = open_call("norm_rope_append/batch=2,len=20,data=extreme,unused=plausible")
    change(call)
    expect(run(call), "wrong_value", words)
