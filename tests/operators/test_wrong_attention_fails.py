"""Each mistake in attention is caught, with the right kind of finding and its explanation."""

from collections.abc import Callable

import numpy as np
import pytest
from numpy_attention import Rows, attention, through
from numpy_operators import run
from operator_calls import Call, open_call

SMALL = "paged_attention/batch=2,heads=4,kv_heads=2,dim=64"


def expect(call: Call, kind: str, words: str) -> None:
    judgement = call.judge()
    assert judgement.kind == kind, judgement.message
    assert words in judgement.message


def count_keys(keys: slice | int, times: int) -> Callable[[Rows], None]:
    def spoil(rows: Rows) -> None:
        rows.count[:, keys] *= times

    return spoil


def multiply(name: str, factor: float) -> Callable[[Rows], None]:
    return lambda rows: setattr(rows, name, getattr(rows, name) * factor)


@pytest.mark.parametrize(
    ("formats", "declaration"),
    [("kv=bf16", ""), ("kv=fp8,q=fp8", "arithmetic=fp8_tensor_core")],
)
def test_one_dropped_key_of_131072(formats: str, declaration: str) -> None:
    case = f"paged_attention/len=131072,heads=1,kv_heads=1,dim=32,data=census,{formats}"
    call = open_call(case, declaration)
    attention(call, count_keys(77777, 0))
    expect(call, "wrong_value", "keys are dropped (key 77777)")
    assert call.judge().share > 100


@pytest.mark.parametrize(
    ("case", "declaration"),
    [
        ("paged_attention/len=4096,kv_heads=1", ""),
        ("paged_attention/len=40,data=peaked", ""),
        ("paged_attention/len=300,kv_heads=1,kv=fp8,q=fp8", "arithmetic=fp8_tensor_core"),
        ("mla_decode/len=500,kv=fp8,q=fp8", "arithmetic=fp8_tensor_core"),
    ],
)
def test_a_softmax_scale_two_percent_off(case: str, declaration: str) -> None:
    call = open_call(case, declaration)
    attention(call, multiply("scale", 1.02))
    expect(call, "wrong_gain", "the softmax scale is")


@pytest.mark.parametrize(
    ("axes", "spoil", "words"),
    [
        ("len=100", count_keys(99, 0), "keys are dropped (key 99)"),
        ("len=300,data=census", count_keys(128, 2), "keys are counted twice (key 128)"),
        ("len=300", count_keys(slice(32, 48), 0), "keys are dropped (key 32 to key 47)"),
        ("len=300", count_keys(slice(201, None), 0), "keys are dropped (key 201 to key 299)"),
        ("len=40,tokens=3", lambda rows: rows.count.fill(1), "sees keys after its own"),
        ("len=40,window=9,unused=plausible", lambda rows: rows.count.fill(1), "window is ignored"),
        (
            "len=40,window=3,unused=plausible",
            lambda rows: rows.count[:, 32:].fill(1),
            "page's edge",
        ),
        ("len=40", multiply("scale", np.log(2)), "exponentials are taken in base 2"),
        ("len=40,kv=fnuz", multiply("v", 2), "E4M3 FNUZ is read as E4M3"),
        ("len=40", multiply("v", -3), "its answer (-3 times the answer)"),
        ("len=40", multiply("v", 0), "all of them: the row is 0"),
    ],
)
def test_mistakes_in_a_row(axes: str, spoil: Callable[[Rows], None], words: str) -> None:
    call = open_call(f"{SMALL},{axes}")
    attention(call, spoil)
    expect(call, "wrong_value", words)


@pytest.mark.parametrize(
    ("axes", "missed", "words"),
    [
        ("kv=fp8", ["v_scale"], "v_scale is not applied"),
        ("kv=fp8", ["k_scale", "v_scale"], "k_scale is not applied (also, v_scale is not applied)"),
        ("kv=fp8,q=fp8", ["q_scale"], "q_scale is not applied"),
        ("kv=fp8,q=fp8,scales=head", ["q_scale", "k_scale"], "scales of q and K are not applied"),
        ("sinks=on", ["sinks"], "the sinks are ignored"),
        ("alibi=on", ["alibi_slopes"], "ALiBi is ignored"),
        ("softcap=2", ["softcap"], "the soft cap is ignored"),
        ("tokens=4,mask=tree", ["tree_mask"], "the tree mask is replaced by the causal one"),
    ],
)
def test_ignored_arguments(axes: str, missed: list[str], words: str) -> None:
    call = open_call(f"{SMALL},len=50,{axes}")
    for name in missed:
        call.tensors.pop(name, None)
        call.scalars.pop(name, None)
    call.features = [feature for feature in call.features if feature not in missed]
    expect(run(call), "wrong_value", words)


@pytest.mark.parametrize(
    ("axes", "name", "to", "source", "words"),
    [
        ("len=64", "page_table", (1,), (0,), "reads another's pages (those of request 0)"),
        ("len=60", "page_table", (0, 2), (1, 1), "page 1 of request 1 in place of its page 2"),
        ("len=60,table=interleaved", "page_table", (0, 1), (0, 0), "V is read from the pages of K"),
        ("len=20:32,unused=plausible", "lengths", (0,), (1,), "unused cache leaks"),
    ],
)
def test_misread_tables(
    axes: str, name: str, to: tuple[int, ...], source: tuple[int, ...], words: str
) -> None:
    call = open_call(f"{SMALL},{axes}")
    misread = call.tensors[name] = call.tensors[name].copy()
    misread[to] = misread[source]
    expect(run(call), "wrong_value", words)


def test_a_nan_from_the_page_tail() -> None:
    call = open_call(f"{SMALL},len=20")
    call.tensors["lengths"] = call.tensors["lengths"] + 1
    expect(run(call), "not_finite", "8 of 8 rows wrong")


def test_the_wrong_kv_head() -> None:
    call = open_call(f"{SMALL},len=50")
    for cache in ("k_cache", "v_cache"):
        call.tensors[cache] = call.tensors[cache][:, :, :1]
    run(call)
    expect(call, "wrong_value", "the wrong KV head (0 in place of 1)")
    expect(call, "wrong_value", "(4 of 8 rows wrong: heads 2-3)")


def test_needles_show_k_paired_with_the_wrong_v() -> None:
    call = open_call("paged_attention/len=20000,heads=9,kv_heads=1,dim=32,data=needles")
    attention(call, lambda rows: setattr(rows, "v", np.roll(rows.v, 1, axis=0)))
    assert call.judge().share > 100


def test_a_row_in_another_place() -> None:
    call = run(open_call(f"{SMALL},len=50"))
    call.tensors["out"][1, 0, 3] = call.tensors["out"][0, 0, 1]
    expect(call, "wrong_value", "another row's answer (that of request 0, token 0, head 1)")


@pytest.mark.parametrize(
    ("axes", "kept", "words"),
    [
        ("len=50", {"lse_base": "2"}, "LSE is in base 2"),
        ("len=50:0", {"lse_empty": "+inf"}, "see lse_empty"),
        ("len=50,sinks=on", {"lse_sink": "excluded"}, "LSE leaves out the sink"),
    ],
)
def test_undeclared_lse_conventions(axes: str, kept: dict[str, str], words: str) -> None:
    call = open_call(f"{SMALL},{axes}")
    call.declared = kept
    expect(run(call), "wrong_lse", words)


def test_lse_in_the_other_layout() -> None:
    call = open_call(f"{SMALL},len=2:50,tokens=3")
    call.tensors["lse"] = call.tensors["lse"].reshape(2, 4, 3).transpose(0, 2, 1)
    expect(run(call), "wrong_lse", "see lse_layout")


def test_a_wrong_scale_on_peaked_rows_is_not_blamed_on_their_keys() -> None:
    for seed in range(20):
        call = open_call(f"{SMALL},len=200,data={['extreme', 'codes'][seed % 2]},seed={seed}")
        attention(call, multiply("scale", 1.02))
        assert "keys" not in call.judge().cause, seed


def test_an_empty_row_that_is_not_written() -> None:
    call = open_call(f"{SMALL},len=50:0")
    poison = call.tensors["out"][1].copy()
    run(call).tensors["out"][1] = poison
    expect(call, "unwritten_output", "a row that sees no key is not set to 0")


def test_a_write_between_rows() -> None:
    call = run(open_call(f"{SMALL},len=50,views=gapped"))
    row = call.tensors["out"][0, 0, 1]
    np.lib.stride_tricks.as_strided(row.view(np.uint16), (65,))[64] = 0
    expect(call, "out_of_bounds_write", "in the gap after row 1")


def test_a_sample_has_heads_of_every_request() -> None:
    call = open_call(f"{SMALL},len=50", max_flops=1)
    attention(call, multiply("v", 2))
    expect(call, "wrong_value", "(2 of 8 rows wrong: heads 0-1)")
    run(call).tensors["out"][1, 0, 3, 5] = np.inf
    expect(call, "not_finite", "request 1, token 0, head 3, dim 5")


def test_a_sample_spreads_over_heads_that_share_their_keys() -> None:
    flops_per_head = 50 * (4 * 576 + 8 * 512)
    call = open_call("mla_decode/len=50", max_flops=4 * flops_per_head)
    attention(call, multiply("v", 2))
    expect(call, "wrong_value", "heads 0, 4, 8, 12")


def test_a_dropped_entry_of_a_sparse_list() -> None:
    call = open_call("sparse_mla_decode/len=3000,heads=1,kv=656,data=census")
    call.tensors["indices"] = call.tensors["indices"][..., :-1]
    expect(run(call), "wrong_value", "keys are dropped (entry 2047 of indices)")


def test_a_merge_that_drops_a_part() -> None:
    call = open_call("merge_states/parts=3,data=flat")
    for name in ("partial_out", "partial_lse"):
        call.tensors[name] = call.tensors[name][::2]
    expect(run(call), "wrong_value", "(part 1)")


def test_a_merge_in_the_other_base() -> None:
    call = open_call("merge_states/parts=5")
    call.scalars["lse_base"] = "2"
    expect(run(call), "wrong_value", "exponentials are taken in base 2")


@pytest.mark.parametrize(
    ("case", "mistake"),
    [
        ("batch=3,len=1555:776:777,heads=3,kv_heads=3,dim=64,page=776,data=extreme", "rounding"),
        ("len=513,heads=4,kv_heads=1,dim=256,data=repeated", "merge"),
    ],
)
def test_a_wrong_weight_is_not_taken_for_a_lost_key(case: str, mistake: str) -> None:
    call = open_call(f"paged_attention/{case}")

    def spoil(rows: Rows) -> None:
        exact = rows.scale * rows.q @ rows.k.T
        scores = np.float32(rows.scale) * (rows.q @ rows.k.T).astype(np.float32)
        starts = np.arange(0, scores.shape[1], 256)
        logs = np.logaddexp.reduceat(exact, starts, axis=1).repeat(256, axis=1)
        logs = (logs - logs.max(axis=1, keepdims=True))[:, : scores.shape[1]]
        rounding = through(scores, call.tensors["out"].dtype.type) - exact
        rows.count = rows.count * np.exp(rounding if mistake == "rounding" else -0.3069 * logs)

    attention(call, spoil)
    judgement = call.judge()
    assert (judgement.kind, judgement.cause) == ("wrong_value", "out is outside its error bound")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("rounded", "words"),
    [
        ("scores", "scores are rounded to 16 bits"),
        ("lses", "the LSEs of splits are rounded to 16 bits"),
        ("merge", "splits are merged with exponentials of the wrong base"),
        ("noise", "wrong value: out at"),
    ],
)
def test_an_error_in_each_score_is_no_constant_factor(rounded: str, words: str, seed: int) -> None:
    """Two keys carry most rows here, so that any one row fits some other scale."""
    call = open_call(f"paged_attention/batch=2,len=128,dim=64,data=peaked,seed={seed}")
    half, noise = call.tensors["out"].dtype.type, np.random.default_rng(seed)

    def spoil(rows: Rows) -> None:
        scores = rows.scale * rows.q @ rows.k.T
        logs = np.logaddexp.reduce(scores.reshape(2, 64), axis=1).repeat(64)
        errors = {
            "scores": through(scores, half) - scores,
            "lses": through(logs, half) - logs,
            "merge": (np.log(2) - 1) * logs,
            "noise": noise.normal(0, 0.05, scores.shape),
        }
        rows.count = rows.count * np.exp(errors[rounded])

    attention(call, spoil)
    expect(call, "wrong_value", words)
