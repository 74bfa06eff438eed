"""The known interfaces. Every tensor here is a view of the harness's own memory."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kvgate.call import Call
from kvgate.definition import require
from kvgate.interfaces.interface import Argument, Fit, Given, Interface

SGLANG_SPLITS = 8


def rows(tensor: Tensor) -> Tensor:
    """With the tokens of all requests on one axis."""
    even = 1 in tensor.shape[:2] or tensor.stride(0) == tensor.shape[1] * tensor.stride(1)
    require(even, "the interface has one stride for the tokens of all requests")
    return tensor.view(tensor.shape[0] * tensor.shape[1], *tensor.shape[2:])


def by_head(lse: Tensor) -> Tensor:
    return lse.transpose(1, 2)


def same(tensor: Tensor) -> Tensor:
    return tensor


def both_caches(given: Given, axis: int) -> Tensor:
    """K and V as one tensor, with an axis of two. The declaration `kv_pools` puts them so."""
    call = given["call"]
    k, v = call.tensors["k_cache"], call.tensors["v_cache"]
    step = (v.address - k.address) // k.element_bytes
    require(step == math.prod(k.shape[axis:]), "here K and V are not one tensor")
    shape, strides = list(k.shape), list(k.strides)
    shape.insert(axis, 2)
    strides.insert(axis, step)
    return call.view(replace(k, shape=tuple(shape), strides=tuple(strides)))


def query_starts(given: Given) -> Tensor:
    q = given["q"]
    if "q_indptr" in given:
        return given["q_indptr"]
    end = q.shape[0] * q.shape[1] + 1
    return torch.arange(0, end, q.shape[1], dtype=torch.int32, device=q.device)


def scratch(given: Given, *width: int) -> Tensor:
    batch, _, heads, _ = given["q"].shape
    return given["q"].new_empty((batch, heads, SGLANG_SPLITS, *width), dtype=torch.float32)


def tensor(names: str, name: str, features: str = "") -> Argument:
    """One of the call's own values: a needed one, or else one that comes with `features`."""
    return Argument(names, lambda given: given.get(name), name, features, optional=bool(features))


def constant(names: str, value: Any, features: str = "") -> Argument:
    return Argument(names, lambda _: value, features=features)


def one_cache(names: str, axis: int) -> Argument:
    pools = {"kv_pools": ("stacked", "paired")[axis]}
    return Argument(names, lambda given: both_caches(given, axis), "k_cache v_cache", "", pools)


def window(names: str, form: Any) -> Argument:
    return Argument(names, lambda given: form(given.get("window", 0)), "", "window", optional=True)


def softcap(names: str) -> Argument:
    return Argument(names, lambda given: given.get("softcap", 0.0), "", "softcap", optional=True)


def every_query_has_a_key(call: Call) -> None:
    """But for a request that is only padding."""
    lengths = call.on_host("lengths")
    ragged = "q_indptr" in call.tensors
    tokens = np.diff(call.on_host("q_indptr")) if ragged else call.tensors["q"].shape[1]
    require(((lengths >= tokens) | (lengths == 0)).all(), "no engine sends more queries than keys")


def csr_only(call: Call, fit: Fit) -> None:
    require("csr_table" in call.features, "the interface has offsets and indices, and no table")
    partial_pages = any(one.gives == "last_page_len" for one in fit.arguments.values())
    cache = call.tensors.get("k_cache") or call.tensors["kv_cache"]
    require(partial_pages or cache.shape[1] == 1, "a page must hold one token")


def usual_scale_only(call: Call, fit: Fit) -> None:
    usual = math.isclose(
        float(call.scalars["scale"]) ** -2, call.tensors["q"].shape[3], rel_tol=1e-6
    )
    require(usual, "the interface passes no scale, so it must be D^-0.5")


def packed_rows(given: Given) -> Tensor:
    """K and then V in each row. The declaration `kv_pools` puts them so."""
    call = given["call"]
    k, v = call.tensors["k_cache"], call.tensors["v_cache"]
    width = k.shape[3]
    require(v.address - k.address == width * k.element_bytes, "here K and V share no row")
    return call.view(replace(k, shape=(*k.shape[:3], 2 * width)))


def latent_and_rope(names: str, source: str, form: Any) -> tuple[Argument, ...]:
    """The two parts of each row of a tensor."""

    def part(name: str, number: int) -> Argument:
        def value(given: Given) -> Tensor:
            if (own := f"{source}_{('front', 'back')[number]}") in given:
                return form(given[own])
            return form(given[source]).tensor_split([given["out"].shape[3]], dim=-1)[number]

        return Argument(name, value, name)

    return tuple(part(name, number) for number, name in enumerate(names.split()))


def contiguous_parts(call: Call) -> dict[str, int]:
    """The interface promises these, but to a function that lists the feature for strides."""
    strided = {"q": "strided_q", "kv_cache": "strided_cache"}
    latent = call.tensors["out"].shape[3]
    return {f"cut.{name}": latent for name in strided if strided[name] not in call.features}


PACKED_Q = Argument("q query", lambda given: rows(given["q"]), "q")
PACKED_OUT = Argument("out output o", lambda given: rows(given["out"]))
PACKED_LSE = Argument("lse", lambda given: rows(given["lse"]), "", "lse")
SCALE = tensor("scale sm_scale softmax_scale scaling", "scale")
K_CACHE = tensor("k_cache key_cache k", "k_cache")
V_CACHE = tensor("v_cache value_cache v", "v_cache")
TABLE = tensor("block_table block_tables page_table", "page_table")
CSR = (
    tensor("kv_indptr paged_kv_indptr indptr", "page_indptr"),
    tensor("kv_indices paged_kv_indices indices", "page_indices"),
)
LAST_PAGE = tensor("kv_last_page_len paged_kv_last_page_len last_page_len", "last_page_len")
WINDOWS = (
    window("window sliding_window", lambda keys: keys),
    window("window_size", lambda keys: (keys - 1, 0) if keys else (-1, -1)),
    window("window_left", lambda keys: keys - 1),
)
SCORES = (
    softcap("softcap logits_soft_cap logit_cap"),
    tensor("alibi_slopes", "alibi_slopes", "alibi"),
    tensor("sinks s_aux", "sinks", "sinks"),
    constant("causal is_causal", True),
)
SIZES = (
    Argument("batch batch_size", lambda given: given["q"].shape[0]),
    Argument("num_kv_heads", lambda given: given["k_cache"].shape[2]),
    Argument("num_heads num_qo_heads", lambda given: given["q"].shape[2]),
    Argument("head_dim head_size", lambda given: given["q"].shape[3]),
    Argument("block_size page_size", lambda given: given["k_cache"].shape[1]),
)

VLLM = Interface(
    "vllm",
    "paged_attention",
    (
        PACKED_Q,
        K_CACHE,
        V_CACHE,
        one_cache("kv_cache", 0),
        TABLE,
        PACKED_OUT,
        SCALE,
        tensor("seq_lens seqused_k context_lens", "lengths"),
        Argument("cu_seqlens_q query_start_loc", query_starts, "", "multi_token ragged_q"),
        Argument(
            "max_seqlen_q max_query_len",
            lambda given: given.get("max_q_tokens", given["q"].shape[1]),
        ),
        Argument(
            "max_seqlen_k max_seq_len",
            lambda given: given["page_table"].shape[1] * given["k_cache"].shape[1],
        ),
        constant("q_descale", None),
        tensor("k_descale k_scale", "k_scale", "kv_e4m3"),
        tensor("v_descale v_scale", "v_scale", "kv_e4m3"),
        *WINDOWS,
        *SCORES,
        *SIZES,
    ),
    "q k_cache v_cache page_table lengths scale",
    {"out": rows},
    plan=every_query_has_a_key,
)
SGLANG = Interface(
    "sglang",
    "paged_attention",
    (
        PACKED_Q,
        Argument("k_buffer", lambda given: rows(given["k_cache"]), "k_cache"),
        Argument("v_buffer", lambda given: rows(given["v_cache"]), "v_cache"),
        *CSR,
        PACKED_OUT,
        SCALE,
        Argument("attn_logits", lambda given: scratch(given, given["out"].shape[3])),
        Argument("attn_lse", scratch),
        Argument(
            "num_kv_splits", lambda given: torch.full_like(given["last_page_len"], SGLANG_SPLITS)
        ),
        constant("max_kv_splits", SGLANG_SPLITS),
        constant("k_scale v_scale", 1.0),
        *SCORES,
        *SIZES,
    ),
    "q k_cache v_cache page_indptr page_indices scale",
    {"out": rows},
    "csr_table",
    query=csr_only,
)
FLASHINFER = Interface(
    "flashinfer",
    "paged_attention",
    (
        PACKED_Q,
        one_cache("paged_kv_cache kv_cache kv_data", 1),
        *CSR,
        LAST_PAGE,
        PACKED_OUT,
        SCALE,
        PACKED_LSE,
        constant("return_lse", True, "lse"),
        constant("kv_layout", "NHD"),
        *WINDOWS,
        *SCORES,
        *SIZES,
    ),
    "q k_cache v_cache page_indptr page_indices last_page_len scale",
    {"out": rows, "lse": rows},
    "csr_table",
    {"lse_base": "2"},
    csr_only,
)
FLASHINFER_BENCH = Interface(
    "flashinfer_bench",
    "paged_attention",
    (
        PACKED_Q,
        K_CACHE,
        V_CACHE,
        *CSR,
        LAST_PAGE,
        SCALE,
        PACKED_OUT,
        PACKED_LSE,
    ),
    "q k_cache v_cache page_indptr page_indices scale",
    {"out": rows, "lse": rows},
    "csr_table lse",
    {"lse_base": "2"},
    csr_only,
)
FLASH_ATTN = Interface(
    "flash_attn",
    "paged_attention",
    (
        tensor("q", "q"),
        tensor("k_cache", "k_cache"),
        tensor("v_cache", "v_cache"),
        TABLE,
        tensor("cache_seqlens", "lengths"),
        SCALE,
        Argument("out", lambda given: given["out"]),
        Argument("num_splits", lambda given: given["splits"], "", "splits", optional=True),
        constant("return_softmax_lse", True, "lse"),
        *WINDOWS,
        *SCORES,
    ),
    "q k_cache v_cache page_table lengths scale",
    {"out": same, "lse": by_head},
    "multi_token",
    {"lse_empty": "+inf"},
)
FLASHMLA = Interface(
    "flashmla",
    "mla_decode",
    (
        tensor("q", "q"),
        Argument("k_cache kv_cache", lambda given: given["kv_cache"].unsqueeze(2), "kv_cache"),
        TABLE,
        tensor("cache_seqlens", "lengths"),
        Argument("head_dim_v dv", lambda given: given["out"].shape[3], "head_dim_v"),
        SCALE,
        constant("causal", True),
    ),
    "q kv_cache page_table lengths head_dim_v scale",
    {"out": same, "lse": by_head},
    "multi_token lse",
    {"lse_empty": "+inf"},
)
LATENT = (
    *latent_and_rope("q_nope q_pe", "q", rows),
    *latent_and_rope("ckv_cache kpe_cache", "kv_cache", same),
    SCALE,
    PACKED_OUT,
    PACKED_LSE,
)
FLASHINFER_BENCH_MLA = Interface(
    "flashinfer_bench_mla",
    "mla_decode",
    (*LATENT, *CSR, LAST_PAGE),
    "q_nope q_pe ckv_cache kpe_cache page_indptr page_indices scale",
    {"out": rows, "lse": rows},
    "csr_table lse",
    {"lse_base": "2"},
    csr_only,
    declares=contiguous_parts,
)
FLASHINFER_BENCH_DSA = Interface(
    "flashinfer_bench_dsa",
    "sparse_mla_decode",
    (*LATENT, Argument("sparse_indices", lambda given: rows(given["indices"]), "indices")),
    "q_nope q_pe ckv_cache kpe_cache indices scale",
    {"out": rows, "lse": rows},
    "lse",
    {"lse_base": "2"},
    declares=contiguous_parts,
)
KERNELBENCH = Interface(
    "kernelbench",
    "paged_attention",
    (
        PACKED_Q,
        Argument("kv_cache", packed_rows, "k_cache v_cache", "", {"kv_pools": "packed"}),
        TABLE,
        tensor("seq_lens", "lengths"),
        Argument("seq_len", lambda given: given["longest"]),
        *SIZES,
    ),
    "q k_cache v_cache page_table lengths",
    {"out": rows},
    query=usual_scale_only,
    plan=lambda call: {"longest": int(call.on_host("lengths").max(initial=1))},
    for_classes=True,
)

INTERFACES = {
    one.name: one
    for one in (
        VLLM,
        SGLANG,
        FLASHINFER,
        FLASHINFER_BENCH,
        FLASHINFER_BENCH_MLA,
        FLASHINFER_BENCH_DSA,
        FLASH_ATTN,
        FLASHMLA,
        KERNELBENCH,
    )
}
