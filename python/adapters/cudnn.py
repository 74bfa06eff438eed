"""cuDNN's attention over pages, through the graphs of nvidia-cudnn-frontend."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import cudnn
import torch
from torch import Tensor

import kvgate

TYPES = {
    "bfloat16": cudnn.data_type.BFLOAT16,
    "float16": cudnn.data_type.HALF,
    "float32": cudnn.data_type.FLOAT,
    "int32": cudnn.data_type.INT32,
}


class Layout(NamedTuple):
    """Of a tensor in cuDNN's order of axes: batch or page, head, token, value."""

    dim: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str


def layouts(call: kvgate.Call) -> dict[str, Layout]:
    (batch, width), tensors = call.tensors["page_table"].shape, call.tensors
    found = {}
    for name in ("q", "k_cache", "v_cache", "out"):
        one = tensors[name]
        dim, stride = (tuple(by[axis] for axis in (0, 2, 1, 3)) for by in (one.shape, one.strides))
        found[name] = Layout(dim, stride, one.dtype)
    found["page_table"] = Layout((batch, 1, width, 1), (width, width, 1, 1), "int32")
    found["lengths"] = found["tokens"] = Layout((batch, 1, 1, 1), (1, 1, 1, 1), "int32")
    if "sinks" in tensors:
        (heads,) = tensors["sinks"].shape
        found["sinks"] = Layout((1, heads, 1, 1), (heads, 1, 1, 1), "float32")
    return found


@cache
def handle() -> Any:
    return cudnn.create_handle()


@lru_cache(maxsize=64)
def build(named: tuple[tuple[str, Layout], ...], scale: float, window: int) -> tuple[Any, Any]:
    """The graph, and its tensors by name."""
    given, real = dict(named), cudnn.data_type.FLOAT
    graph = cudnn.pygraph(intermediate_data_type=real, compute_data_type=real, handle=handle())
    nodes = {
        name: graph.tensor(name=name, dim=one.dim, stride=one.stride, data_type=TYPES[one.dtype])
        for name, one in [*named, ("v_table", given["page_table"])]
        if name != "out"
    }
    options: dict[str, Any] = {"sink_token": nodes["sinks"]} if "sinks" in nodes else {}
    if window:
        options["diagonal_band_left_bound"] = window
    out, _ = graph.sdpa(
        q=nodes["q"],
        k=nodes["k_cache"],
        v=nodes["v_cache"],
        attn_scale=scale,
        generate_stats=False,
        use_padding_mask=True,
        use_causal_mask_bottom_right=window > 0 or given["q"].dim[2] > 1,
        seq_len_q=nodes["tokens"],
        seq_len_kv=nodes["lengths"],
        paged_attention_k_table=nodes["page_table"],
        paged_attention_v_table=nodes["v_table"],
        paged_attention_max_seq_len_kv=given["page_table"].dim[2] * given["k_cache"].dim[2],
        **options,
    )
    out.set_output(True).set_data_type(TYPES[given["out"].dtype])
    out.set_dim(list(given["out"].dim)).set_stride(list(given["out"].stride))
    with kvgate.compiling():
        graph.build([cudnn.heur_mode.A])
    return graph, nodes | {"out": out}


def graph_of(call: kvgate.Call) -> tuple[Any, Any]:
    scalars = call.scalars["scale"], call.scalars.get("window", 0)
    try:
        return build(tuple(layouts(call).items()), *scalars)
    except cudnn.cudnnGraphNotSupportedError as error:
        raise kvgate.Unsupported(f"cuDNN has no engine for it: {str(error)[:200]}") from error


@kvgate.kernel(
    "paged_attention",
    name="cudnn",
    features="graph fp16 multi_token narrow_v window sinks hnd_cache",
    version=cudnn.backend_version_string(),
)
class Paged:
    """It builds a graph for each shape. The workspace holds each request's number of queries."""

    def query(self, q: kvgate.Tensor, k_cache: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(k_cache.shape[1].bit_count() == 1, "the page size must be a power of two")
        kvgate.require(q.shape[3] <= 256, "the head dim must be at most 256")
        return kvgate.Needs(4 * q.shape[0])

    def plan(self, call: kvgate.Call, q: kvgate.Tensor, workspace: Tensor) -> None:
        kvgate.require(call.on_host("lengths").min() >= q.shape[1], "every query must see a key")
        graph_of(call)
        workspace.view(torch.int32).fill_(q.shape[1])

    def run(self, call: kvgate.Call, workspace: Tensor) -> None:
        graph, nodes = graph_of(call)
        addresses = {name: tensor.address for name, tensor in call.tensors.items()}
        addresses |= {"v_table": addresses["page_table"], "tokens": workspace.data_ptr()}
        scratch = workspace.new_empty(max(graph.get_workspace_size(), 1))
        cudnn.set_stream(handle=handle(), stream=torch.cuda.current_stream().cuda_stream)
        graph.execute({node: addresses[name] for name, node in nodes.items()}, scratch, handle())
