"""An independent version of each operator passes seeded random cases, however it rounds."""

import os
import random
from collections.abc import Iterator

import numpy as np
import pytest
from numpy_attention import merge, paged_rows, split_keys, through
from numpy_operators import run
from operator_calls import Call, InvalidCaseError, open_call

CASES_EACH = int(os.environ.get("KVGATE_TEST_CASES", "60"))

# The first value of an axis is drawn as often as all the others together.
PATTERNS = "data=normal|peaked|offset|repeated|sink|census|needles|extreme|flat|codes|far"
LENGTHS = "batch=3|1|5 len=upto-300|0|1|17:0:64:129|ragged-90 tokens=1|2|5"
POOL = "page=16|1|7|64 order=shuffled|linear|reversed|huge capacity=exact|700"
ATTENTION = (
    f"{LENGTHS} {POOL} {PATTERNS} q=auto|fp16|fp8 splits=auto|1|3|16 scale=auto|0.01|2 "
    "views=contiguous|fused|gapped"
)
PAGED = (
    f"{ATTENTION} tokens=1|2|5|upto-6|1:0:9 mask=causal|tree|full prefix=0|16|40 "
    "table=dense|strided|csr|interleaved"
)
LATENT = "heads=4|1|9 kv=bf16|fp16|fp8|e5m2|fnuz|656|584 cache=nhd|padded|layers"
HEAD_LAYOUTS = "cache=packed|packed_hnd|packed_outer|unequal|nhd|hnd|combined|padded|layers"
AXES = {
    "paged_attention": f"{PAGED} heads=6|2|12 kv_heads=2|1 dim=64|16|72 kv=fp8|bf16|fp16|e5m2|fnuz "
    "window=none|1|33 softcap=none|2|50 sinks=off|on alibi=off|on scales=tensor|head "
    "cache=nhd|hnd|combined|padded|layers",
    "mla_decode": f"{PAGED} {LATENT}",
    "sparse_mla_decode": f"{ATTENTION} {LATENT} k=64|1|200 sinks=off|on holes=off|on",
    "block_sparse_attention": f"{PATTERNS} batch=2|1 len=200|1|65 tokens=9|1|70 heads=4|2 "
    "kv_heads=2|1 dim=32 kv=bf16|fp16 q_block=4|1|128 kv_block=16|7|128 density=50|0|100 "
    "bundle=mask|full|ordered broadcast=none|batch|heads|both views=contiguous|gapped",
    "merge_states": "batch=7|1 heads=3|1 dim=64|8 parts=2|1|5|256 partials=output|fp32 "
    "empty=none|zero|unwritten data=normal|flat|extreme out=bf16|fp16",
    "paged_mqa_logits": f"{LENGTHS} {POOL} heads=8|1|64 dim=128|32 kv=fp8|fnuz prefix=0|40 "
    "cache=nhd|padded|layers|preshuffled views=contiguous|gapped table=dense|strided "
    "data=normal|exact|codes out=fp32|bf16",
    "topk": f"{LENGTHS} k=16|1|200 lookup=on|off page=64|1|7 views=contiguous|gapped "
    "capacity=exact|700 data=normal|close|narrow|ties|rising|extreme|nan",
    "kv_append": f"{LENGTHS} {POOL} target=heads|latent|indexer|latent kv_heads=8|3 dim=128|46 "
    "kv=fp8|bf16|fp16|e5m2|fnuz|656|584|656|584 q=auto|fp16 scales=tensor|head pow2=off|on "
    "holes=off|on cache=nhd|hnd|combined|padded|layers|preshuffled|preshuffled "
    "views=contiguous|fused|gapped data=normal|extreme|exact",
    "select_pages": f"{LENGTHS} {POOL} kv_heads=4|1 dim=128|24 selected=4|1|30 first=0|2 "
    "last=1|0|2 cache=nhd|padded|layers table=dense|strided data=normal|negative|exact",
    "norm_rope_append": f"{LENGTHS} {POOL} heads=4|1 kv_heads=2|1 dim=128|46 rotary=all|2|32 "
    "pairs=halves|neighbours norm=rms|gemma|none kv=bf16|fp16|fp8|e5m2|fnuz q=auto|fp16 "
    f"scales=tensor|head holes=off|on {HEAD_LAYOUTS} views=contiguous|gapped data=normal|extreme",
}
# The same operators again, with most of their cases on the formats and layouts of newer models.
HEAD_CACHES = f"{HEAD_LAYOUTS} dim=96|64 v_dim=same|32 kv=q4_0|q8_0|int8_token|fp8_token|fp8|bf16"
LATENT_CACHES = "kv=288|528|bf16|fp8|584 latent=512|512|256 rope=64|64|0"
NEWER = {
    "paged_attention": f"{HEAD_CACHES} chunk=none|33 selected=all|1|3 window=none alibi=off",
    "mla_decode": LATENT_CACHES,
    "sparse_mla_decode": f"{LATENT_CACHES} kv=584|528|288|bf16|656 counts=on|off extra_k=40|1|none "
    "extra_kv=same|288|584|bf16 extra_page=64|2 ratio=4|1|128",
    "paged_mqa_logits": "tokens=upto-4|1|2|1:0:5 kv=mxfp4|fp8 dim=128|256",
    "kv_append": f"target=heads {HEAD_CACHES}",
    "kv_append/rows": f"target=latent|indexer kv_heads=8 {LATENT_CACHES} kv=288|528|mxfp4|bf16",
}
EVERY_CASE = "unused=nan|zero|huge|plausible seed=0|1|2|3|4|5"
CONVENTIONS = (
    "lse_base=e|2 lse_empty=-inf|+inf lse_layout=token_head|head_token lse_sink=included|excluded "
    "logits_tail=untouched|-inf overhang=0|190 row_alignment=1|256 alignment=16|256"
)
ROUNDINGS = (
    "probabilities=output|fp32|fp16|e4m3 prescale=1|256 q_scaling=exact|rounded|int8 "
    "dequantise=exact|rounded normaliser=exact|rounded partials=fp32|output split_tile=0|16"
)


def draw(axes: str, rng: random.Random) -> str:
    drawn = []
    for name, values in dict(axis.split("=") for axis in axes.split()).items():
        first, *others = values.split("|")
        drawn.append(f"{name}={rng.choice(others) if others and rng.random() < 0.5 else first}")
    return ",".join(drawn)


def random_calls(op: str, declarations: str, more: str = "") -> Iterator[tuple[str, Call]]:
    rng = random.Random(op + declarations)
    axes, left = f"{AXES[op]} {EVERY_CASE} {more}", CASES_EACH
    while left:
        case, declaration = f"{op}/{draw(axes, rng)}", draw(declarations, rng)
        try:
            yield f"{case} {declaration}", open_call(case, declaration)
        except InvalidCaseError:
            continue
        left -= 1


@pytest.mark.parametrize("op", AXES)
def test_numpy_agrees_with_the_reference(op: str) -> None:
    for name, call in random_calls(op, f"{CONVENTIONS} probabilities=fp32"):
        assert run(call).judge().message == "", name


@pytest.mark.parametrize("key", NEWER)
def test_numpy_agrees_on_newer_caches(key: str) -> None:
    for name, call in random_calls(key.partition("/")[0], "probabilities=fp32", NEWER[key]):
        assert run(call).judge().message == "", name


def test_a_norm_and_rope_in_fp32_meet_the_tighter_bound_that_16_bits_miss() -> None:
    for name, call in random_calls("norm_rope_append", "arithmetic=fp32"):
        assert run(call).judge().message == "", name
    call = open_call("norm_rope_append/len=20", "arithmetic=fp32")
    call.declared.clear()
    assert run(call).judge().kind == "wrong_value"


@pytest.mark.parametrize("op", ["paged_attention", "mla_decode", "sparse_mla_decode"])
def test_declared_rounding_stays_within_the_bound(op: str) -> None:
    for name, call in random_calls(op, ROUNDINGS):
        assert run(call).judge().message == "", name


@pytest.mark.parametrize("probabilities", ["probabilities=bf16", "probabilities=e4m3,prescale=256"])
@pytest.mark.parametrize("length", [64, 4096])
def test_rounding_passes_the_gain_test(probabilities: str, length: int) -> None:
    call = open_call(f"paged_attention/len={length},kv_heads=2,kv=fp8", probabilities)
    assert run(call).judge().message == ""


def test_splits_that_take_turns_pass_the_census_only_if_declared() -> None:
    case = "paged_attention/len=20000,heads=1,kv_heads=1,splits=3,data=census"
    assert run(open_call(case, "partials=output,split_tile=16")).judge().message == ""
    undeclared = open_call(case, "partials=output")
    undeclared.declared["split_tile"] = "16"
    assert run(undeclared).judge().message != ""


@pytest.mark.parametrize(
    ("length", "warps", "tile"), [(262145, 2, "1"), (300007, 8, "1"), (1000003, 2, "16")]
)
def test_warps_that_take_turns_and_merge_by_fp32_lses_pass_the_census(length, warps, tile):
    call = open_call(f"paged_attention/len={length},heads=1,kv_heads=1,dim=32,data=census")
    (rows,) = paged_rows(call, 0)
    parts = split_keys(length, warps, tile)
    outs = through(np.array([rows.v[part].mean(axis=0) for part in parts]), np.float32)
    lses = through(np.log2([len(part) for part in parts]), np.float32) * np.log(2)
    call.tensors["out"][:], call.tensors["lse"][:] = merge(outs, lses)
    assert call.judge().message == ""


@pytest.mark.parametrize(
    ("case", "layouts"),
    [
        (
            "paged_attention/len=40:33,tokens=2,heads=4,kv_heads=2,data=needles",
            ["cache=hnd", "table=interleaved", "views=gapped", "order=huge", "capacity=99"],
        ),
        ("paged_mqa_logits/len=70:9", ["cache=preshuffled", "page=1", "order=linear"]),
        ("sparse_mla_decode/len=70,heads=2,k=9", ["cache=padded", "page=5", "order=huge"]),
        (
            "paged_attention/len=40,heads=4,kv_heads=2,kv=q4_0,selected=2",
            ["cache=packed", "cache=packed_outer", "cache=unequal"],
        ),
        (
            "sparse_mla_decode/len=70,heads=2,k=9,kv=584,extra_k=5,counts=on",
            ["extra_page=2", "cache=layers"],
        ),
        ("norm_rope_append/len=70", ["cache=packed", "views=gapped", "capacity=99"]),
        ("select_pages/len=70,page=4", ["cache=padded", "table=strided", "order=huge"]),
        ("topk/len=70,k=9", ["lookup=on", "views=gapped"]),
        ("kv_append/len=70,kv=fp8", ["cache=combined", "views=fused", "order=reversed"]),
    ],
)
def test_inputs_do_not_depend_on_layout_poison_or_batch(case: str, layouts: list[str]) -> None:
    def digests(more: str) -> list[int]:
        return run(open_call(f"{case},{more}")).judge().digests

    plain = digests("batch=2")
    for layout in [*layouts, "unused=plausible"]:
        assert digests(f"batch=2,{layout}") == plain, layout
    assert digests("batch=1") == plain[:1]
    assert digests("batch=1,seed=1") != plain[:1]
