"""kvgate.dump, and the commands that read users' files."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest

from kvgate.dump import dump

COMMAND = Path(os.environ.get("KVGATE_BUILD", "build")).resolve() / "bin" / "kvgate"


def kvgate(*words: Any) -> subprocess.CompletedProcess[str]:
    command = [str(COMMAND), *map(str, words), "--device", "cpu"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def normal(*shape: int, dtype: Any = ml_dtypes.bfloat16) -> Any:
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def attention(**changes: Any) -> dict[str, Any]:
    """Two requests in a pool of 300 pages, of which all that they do not own are NaN."""
    caches = np.full((2, 300, 16, 2, 64), np.nan, ml_dtypes.bfloat16)
    caches[:, [250, 7, 99]] = normal(2, 3, 16, 2, 64)
    return {
        "q": normal(2, 8, 64),
        "k_cache": caches[0],
        "v_cache": caches[1],
        "page_table": np.array([[250, 7], [99, -1]], np.int32),
        "lengths": np.array([20, 3], np.int32),
        "scale": 0.125,
    } | changes


def test_a_dump_is_checked_and_timed(tmp_path: Path) -> None:
    path = tmp_path / "step 1.safetensors"
    dump(path, "paged_attention", **attention(window=np.int64(9), softcap=None))
    assert path.stat().st_size < 50_000
    run = kvgate("replay", path, "--out", tmp_path / "a.json", "--bench-out", tmp_path / "b.json")
    assert run.returncode == 0, run.stdout + run.stderr
    checked = json.loads((tmp_path / "a.json").read_text())["results"]
    assert {"guard", "values"} <= {r["check"] for r in checked if r["verdict"] == "pass"}
    (timed,) = json.loads((tmp_path / "b.json").read_text())["results"]
    assert timed["timing"]["flops"] == (9 + 3) * 8 * 4 * 64
    assert kvgate("check", timed["case"], "--check", "values").returncode == 0


@pytest.mark.parametrize("compact", [True, False])
def test_a_page_out_of_range_stays_so(tmp_path: Path, compact: bool) -> None:
    table = np.array([[250, 300], [99, 0]], np.int32)
    path = tmp_path / "a.safetensors"
    dump(path, "paged_attention", compact=compact, **attention(page_table=table))
    run = kvgate("replay", path)
    assert run.returncode == 2
    assert "breaks the contract" in run.stderr
    assert "entry 1 of request 0, got 300" in run.stderr


def test_the_shapes_that_engines_use_are_accepted(tmp_path: Path) -> None:
    fp8 = ml_dtypes.float8_e4m3fn
    table = np.array([[5, 2]], np.int32)
    lengths = np.array([20], np.int32)
    hnd = normal(6, 2, 16, 64, dtype=fp8).transpose(0, 2, 1, 3)
    latent = np.full((6, 16, 1, 576), np.nan, ml_dtypes.bfloat16)
    latent[[2, 5]] = normal(2, 16, 1, 576)
    values = normal(6, 16 * 32, dtype=fp8).view(np.uint8)
    indexer = np.hstack([values, np.ones((6, 16), np.float32).view(np.uint8)])
    paged = {"page_table": table, "lengths": lengths}
    calls: dict[str, dict[str, Any]] = {
        "paged_attention": paged
        | {"q": normal(1, 4, 64), "k_cache": hnd, "v_cache": hnd}
        | {"k_scale": 0.5, "v_scale": np.float32(2), "scale": 0.1},
        "mla_decode": paged | {"q": normal(1, 16, 576), "kv_cache": latent, "scale": 0.1},
        "sparse_mla_decode": {"q": normal(1, 16, 576), "kv_cache": latent, "scale": 0.1}
        | {"indices": np.array([[[5 * 16 + 3, -1, 2 * 16, 5 * 16 + 15]]], np.int32)},
        "paged_mqa_logits": paged
        | {"q": normal(1, 2, 8, 32, dtype=fp8), "kv_cache": indexer.reshape(6, 16, 1, 36)}
        | {"weights": normal(2, 8, dtype=np.float32)},
    }
    for operator, arguments in calls.items():
        dump(tmp_path / f"{operator}.safetensors", operator, **arguments)
    run = kvgate("check", *tmp_path.iterdir(), "--check", "values", "--require", "*")
    assert run.returncode == 0, run.stdout + run.stderr
    assert "cache=hnd" in kvgate("list", "cases", tmp_path / "paged_attention.safetensors").stdout


def test_each_of_two_pools_keeps_its_own_pages(tmp_path: Path) -> None:
    first, second = (np.full((90, size, 1, 576), np.nan, ml_dtypes.bfloat16) for size in (16, 2))
    first[70], second[[3, 89]] = normal(16, 1, 576), normal(2, 2, 1, 576)
    dump(
        tmp_path / "a.safetensors",
        "sparse_mla_decode",
        q=normal(1, 16, 576),
        kv_cache=first,
        indices=np.array([[[70 * 16 + 3, -1]]], np.int32),
        extra_kv_cache=second,
        extra_indices=np.array([[[89 * 2 + 1, 3 * 2, -1]]], np.int32),
        scale=0.1,
    )
    assert (tmp_path / "a.safetensors").stat().st_size < 100_000
    run = kvgate("check", tmp_path / "a.safetensors", "--check", "values")
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_type_that_no_operator_has_is_named(tmp_path: Path) -> None:
    with pytest.raises(TypeError, match="q is float64"):
        dump(tmp_path / "a.safetensors", "paged_attention", **attention(q=np.zeros((2, 8, 64))))


def test_an_exported_case_fails_as_the_case_did(tmp_path: Path) -> None:
    path = tmp_path / "a.safetensors"
    case = "mla_decode/batch=64,len=10,page=32,kv=fp8,table=interleaved"
    subprocess.run([COMMAND, "dump", case, "--out", path], check=True, capture_output=True)
    run = kvgate("replay", path, "--check", "guard", "--kernel", "faults:tile_page_ids")
    assert run.returncode == 1, run.stdout + run.stderr
    assert "page_table" in run.stdout


def test_a_model_is_checked_on_a_trace(tmp_path: Path) -> None:
    config = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64}
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 999}))
    (tmp_path / "lengths.txt").write_text("70\n")
    workload = ("--model", tmp_path, "--tp", 2, "--trace", tmp_path / "lengths.txt")
    cases = json.loads(kvgate("list", "cases", *workload, "--json").stdout)
    assert {(c["axes"]["len"], c["axes"]["kv_heads"]) for c in cases} == {("70", "1"), ("999", "1")}
    assert kvgate("check", *workload, "--check", "values").returncode == 0
    assert kvgate("check", "--tp", 2).returncode == 2
