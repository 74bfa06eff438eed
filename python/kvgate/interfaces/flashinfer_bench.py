"""The interface and the sizes that a flashinfer-bench definition stands for."""

import json
from pathlib import Path

from kvgate.callbacks import Misuse

# By an input that only this kind has: its interface, and kvgate's names for its constant axes.
_LATENT = {"num_qo_heads": "heads", "head_dim_ckv": "latent", "head_dim_kpe": "rope"}
KINDS = {
    "sparse_indices": ("flashinfer_bench_dsa", _LATENT | {"topk": "k"}),
    "ckv_cache": ("flashinfer_bench_mla", _LATENT),
    "k_cache": (
        "flashinfer_bench",
        {"num_qo_heads": "heads", "num_kv_heads": "kv_heads", "head_dim": "dim"},
    ),
}


def read_definition(path: Path) -> tuple[str, dict[str, str]]:
    """The interface's name, and the sizes as keys of a declaration."""
    try:
        document = json.loads(path.read_bytes())
        inputs, axes = document["inputs"], document["axes"]
        kind = next((KINDS[name] for name in KINDS if name in inputs), None)
        if kind is None or "qo_indptr" in inputs:
            raise Misuse(
                f"{path} is not a definition of paged GQA decode, MLA decode or sparse attention, "
                "the kinds that --like takes"
            )
        names = kind[1] | {"page_size": "page"}
        return kind[0], {f"only.{own}": str(axes[name]["value"]) for name, own in names.items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Misuse(f"cannot read {path} as a flashinfer-bench definition: {error!r}") from None
