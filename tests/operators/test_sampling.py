"""Filters and rejection sampling by sorting and scanning in FP32, right and with mistakes."""

import os
import random

import numpy as np
import pytest
from operator_calls import Array, Call, open_call
from test_right_answers_pass import EVERY_CASE, draw

AXES = {
    "token_filter": "batch=9|1 vocab=1000|2|33|40000 filter=all|top_k|top_p|min_p|k_p "
    "scores=logits|probs views=contiguous|gapped data=normal|ties|flat|equal|peaked|masked",
    "rejection_sampling": "batch=12|1 drafts=3|1|8 vocab=1000|2|33|9000 proposal=probs|one_hot "
    "views=contiguous|gapped data=normal|masked|same|disjoint uniforms=edges|random",
}
FILTER = "token_filter/batch=9,vocab=1000"
CHAIN = "rejection_sampling/batch=48,vocab=100"


def running_sums(weights: Array) -> Array:
    """By tiles, as a kernel scans."""
    tiles = np.pad(weights, (0, -len(weights) % 256)).reshape(-1, 256).cumsum(1)
    tiles[1:] += tiles[:-1, -1].cumsum()[:, None]
    return tiles.ravel()[: len(weights)]


def filter_row(call: Call, row: int, mistake: str) -> Array:
    t, logits = call.tensors, "probabilities" not in call.features
    scores = t["scores"][row]
    order = np.argsort(-scores, kind="stable")
    if mistake == "last index wins":
        order = len(scores) - 1 - np.argsort(-scores[::-1], kind="stable")
    if mistake == "16-bit keys":
        order = np.argsort(-scores.astype(np.float16), kind="stable")
    ranked = scores[order]
    weights = np.exp(ranked - (mistake != "no maximum") * ranked[0]) if logits else ranked
    sums = running_sums(weights)

    def cut(count: int) -> int:
        tied = call.declared.get("ties", "all") == "all"
        return (ranked >= ranked[count - 1]).sum() if tied else count

    count = len(scores)
    if "min_p" in t:
        count = (
            weights >= t["min_p"][row] * (sums[-1] if mistake == "of all" else weights[0])
        ).sum()
    if "top_k" in t:
        count = min(count, cut(min(t["top_k"][row] + (mistake == "one more"), len(scores))))
    if "top_p" in t:
        total = sums[-1 if call.declared.get("top_p_mass") == "whole" else count - 1]
        short = (sums < t["top_p"][row] * total).sum()
        count = min(count, cut(max(short, 1) if mistake == "short of p" else short + 1))
    out = np.full_like(scores, -np.inf if logits else 0)
    divisor = 1 if logits or mistake == "not renormalised" else sums[count - 1]
    out[order[:count]] = ranked[:count] / divisor
    return out


def sample_row(call: Call, row: int, mistake: str) -> list[int]:
    t = call.tensors
    drafts, p = t["draft_tokens"][row], t["target_probs"][row]
    q = t["draft_probs"][row] if "draft_probs" in t else np.arange(p.shape[1]) == drafts[:, None]
    at = np.arange(len(drafts)), drafts
    compare = np.less_equal if mistake == "or equal" else np.less
    uniforms = t["accept_uniforms"][row]
    if mistake == "16-bit uniforms":
        uniforms = uniforms.astype(np.float16)
    passed = compare(uniforms, p[at] / q[at].astype(np.float32))
    count = int(passed.sum() if mistake == "goes on" else passed.cumprod().sum())
    weights = p[count - (mistake == "bonus from the last draft" and count == len(drafts))]
    if count < len(drafts) and mistake != "no residual" and (weights > q[count]).any():
        weights = np.maximum(weights - q[count], 0)
    aim = t["draw_uniforms"][row] * (1 if mistake == "unnormalised" else weights.sum())
    sums = running_sums(weights)
    reached = np.flatnonzero(sums >= aim if mistake == "reaches" else (sums > aim) & (weights > 0))
    last = len(weights) - 1 if mistake == "last token" else np.flatnonzero(weights).max(initial=0)
    padding = [0 if mistake == "padded with 0" else -1] * (len(drafts) - count)
    return [*drafts[:count], reached[0] if len(reached) else last, *padding]


def run(call: Call, mistake: str = "") -> Call:
    each = filter_row if call.op == "token_filter" else sample_row
    for row in range(len(call.tensors["out"])):
        call.tensors["out"][row] = each(call, row, mistake)
    return call


@pytest.mark.parametrize("op", AXES)
def test_numpy_agrees_with_the_reference(op: str) -> None:
    rng = random.Random(op)
    for _ in range(int(os.environ.get("KVGATE_TEST_CASES", "60"))):
        case = f"{op}/{draw(f'{AXES[op]} {EVERY_CASE}', rng)}"
        declaration = draw("ties=all|first|any top_p_mass=kept|whole", rng)
        assert run(open_call(case, declaration)).judge().message == "", f"{case} {declaration}"


@pytest.mark.parametrize(
    ("case", "mistake", "words"),
    [
        (FILTER, "one more", "too many tokens"),
        ("token_filter/batch=9,data=peaked", "16-bit keys", "a lower score is preferred"),
        (FILTER + ",data=ties", "last index wins", "a later index wins"),
        (FILTER + ",filter=top_p", "short of p", "too few tokens"),
        (FILTER + ",filter=top_p,data=peaked", "no maximum", "tokens are kept"),
        (FILTER + ",filter=min_p", "of all", "too few tokens"),
        (FILTER + ",scores=probs", "not renormalised", "expected"),
        (CHAIN, "goes on", "accepted wrongly"),
        (CHAIN, "no residual", "is drawn"),
        (CHAIN, "unnormalised", "the wrong token is drawn"),
        (CHAIN, "bonus from the last draft", "the wrong token is drawn"),
        (CHAIN, "padded with 0", "accepted wrongly"),
        (CHAIN + ",uniforms=edges", "16-bit uniforms", "wrongly"),
        (CHAIN + ",uniforms=edges,data=disjoint", "or equal", "accepted wrongly"),
        (CHAIN + ",uniforms=edges,data=masked", "reaches", "probability 0"),
        (CHAIN + ",uniforms=edges", "last token", "probability 0"),
    ],
)
def test_a_mistake_fails(case: str, mistake: str, words: str) -> None:
    assert run(open_call(case, "ties=first")).judge().message == ""
    assert words in run(open_call(case, "ties=first"), mistake).judge().message


@pytest.mark.parametrize(
    ("key", "declared", "done", "words"),
    [
        ("ties", "all", "first", "a tie is cut"),
        ("ties", "first", "all", "too many tokens"),
        ("top_p_mass", "kept", "whole", "too many tokens"),
        ("top_p_mass", "whole", "kept", "too few tokens"),
    ],
)
def test_a_filter_is_held_to_its_declaration(
    key: str, declared: str, done: str, words: str
) -> None:
    more = "data=ties" if key == "ties" else "filter=k_p"
    call = open_call(f"{FILTER},{more}", f"{key}={declared}")
    call.declared[key] = done
    assert words in run(call).judge().message


@pytest.mark.parametrize("done", ["all", "first"])
def test_any_ties_pass_if_declared(done: str) -> None:
    call = open_call(FILTER + ",filter=k_p,data=ties", "ties=any")
    call.declared["ties"] = done
    assert run(call, "last index wins").judge().message == ""


def test_a_token_past_the_vocabulary_is_named() -> None:
    call = run(open_call(CHAIN + ",data=same"))
    call.tensors["out"][5, -1] = 100
    assert "outside the vocabulary: out at request 5" in call.judge().message


@pytest.mark.parametrize("case", [FILTER, CHAIN])
def test_a_kernel_that_does_nothing_fails(case: str) -> None:
    assert open_call(case).judge().kind == "unwritten_output"
