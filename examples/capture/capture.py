"""Dumps the Q, K and V of a decode step of a Hugging Face model, one file a layer.

pip install torch transformers
python examples/capture/capture.py dumps && kvgate replay dumps/*.safetensors
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from kvgate.dump import dump

PAGE = 16
ROOT = Path(__file__).resolve().parents[2]


def paged(tokens: torch.Tensor) -> torch.Tensor:
    """[heads, length, dim] as pages of [PAGE, heads, dim], with NaN in the last one's tail."""
    heads, length, dim = tokens.shape
    pool = tokens.new_full((-(-length // PAGE) * PAGE, heads, dim), torch.nan)
    pool[:length] = tokens.transpose(0, 1)
    return pool.view(-1, PAGE, heads, dim)


def dump_step(
    path: Path, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, fp8: bool, **axes: Any
) -> None:
    """Each of several requests is the text up to some length, and attends from its last token."""
    total = k.shape[1]
    lengths = torch.tensor([max(total * i // 8, 1) for i in range(1, 9)], dtype=torch.int32)
    caches: dict[str, Any] = {}
    for name, tokens in (("k", k), ("v", v)):
        scale = tokens.abs().max().item() / 448
        pool = (paged(tokens) / scale).to(torch.float8_e4m3fn) if fp8 else paged(tokens).bfloat16()
        caches |= {f"{name}_cache": pool, f"{name}_scale": scale if fp8 else None}
    table = torch.arange(len(pool), dtype=torch.int32).expand(len(lengths), -1)
    queries = q.transpose(0, 1)[lengths - 1].bfloat16()
    dump(path, "paged_attention", q=queries, page_table=table, lengths=lengths, **caches, **axes)


def main() -> None:
    parser = argparse.ArgumentParser(description="Dump the Q, K and V of a model's layers")
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="name or folder"
    )
    parser.add_argument("--text", type=Path, default=ROOT / "LICENSE")
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--fp8", action="store_true", help="quantise the cache to E4M3")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    def attend(layer: Any, q: Any, k: Any, v: Any, mask: Any, **settings: Any) -> Any:
        dump_step(
            options.folder / f"layer{layer.layer_idx:02}.safetensors",
            q[0],
            k[0],
            v[0],
            options.fp8,
            scale=settings.get("scaling") or q.shape[-1] ** -0.5,
            window=settings.get("sliding_window"),
            softcap=settings.get("softcap"),
        )
        return sdpa_attention_forward(layer, q, k, v, mask, **settings)

    AttentionInterface.register("kvgate", attend)
    model = AutoModelForCausalLM.from_pretrained(
        options.model, attn_implementation="kvgate"
    ).float()
    text = " ".join(options.text.read_text(encoding="utf-8-sig").split())
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=options.tokens).input_ids
    with torch.no_grad():
        model(ids, logits_to_keep=1)
    print(f"wrote the layers of {ids.shape[1]} tokens to {options.folder}")


if __name__ == "__main__":
    main()
