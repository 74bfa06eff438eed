"""`--model` tells the truth about a model's layers, and never passes on some that it left out."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest

from kvgate import paths

SAMPLES = Path(os.environ.get("KVGATE_SAMPLES", "none"), "models")
SMALL = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "num_hidden_layers": 8}
DELTA = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 4,
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 32, "mamba_d_conv": 4}


def kvgate(*words):
    return subprocess.run([paths.command(), *words], capture_output=True, text=True, timeout=120)


def layers_of(path, *keys):
    done = kvgate("list", "layers", "--model", path, "--json")
    assert done.returncode == 0, done.stderr
    return [tuple(layer.get(key) for key in ("count", *keys)) for layer in json.loads(done.stdout)]


@pytest.fixture
def config(tmp_path):
    def write(**settings):
        (tmp_path / "config.json").write_text(json.dumps({**SMALL, **settings}))
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("settings", "keys", "expected"),
    [
        (
            {**DELTA, "full_attention_interval": 4},
            "operator state",
            [(6, "delta_rule_decode", [4, 16, 32]), (2, "paged_attention", None)],
        ),
        (
            {**MAMBA, "attn_layer_indices": [3]},
            "operator",
            [(7, "ssm_update"), (1, "paged_attention")],
        ),
        (
            {**MAMBA, "model_type": "falcon_h1"},
            "operator",
            [(8, "ssm_update"), (8, "paged_attention")],
        ),
        (
            {**MAMBA, "hybrid_override_pattern": "M-*EM-M-"},
            "operator",
            [(3, "ssm_update"), (1, "paged_attention")],
        ),
        ({"attn_layer_period": 4, "attn_layer_offset": 0}, "covered", [(2, True), (6, False)]),
        ({"model_type": "gemma3_text", "sliding_window": 9}, "window", [(7, 9), (1, None)]),
        ({"sliding_window": 9, "sliding_window_pattern": "LLLG"}, "window", [(6, 9), (2, None)]),
        ({"attention_chunk_size": 64, "no_rope_layers": [1, 0] * 4}, "chunk", [(4, 64), (4, None)]),
        (
            {"num_key_value_heads": [1, 2] * 4, "v_head_dim": 32},
            "kv_heads covered",
            [(4, 1, True), (4, 2, True)],
        ),
        (
            {
                "block_configs": [
                    {"attention": {"n_heads_in_group": 4}},
                    {"attention": {"no_op": True}},
                ]
                * 4
            },
            "kv_heads",
            [(4, 1)],
        ),
        (
            {
                "layer_types": ["full_attention", "sliding_attention"] * 4,
                "sliding_window": 9,
                "attention_other_setting": {
                    "attention_type": "sliding_attention",
                    "num_attention_heads": 6,
                },
            },
            "heads",
            [(4, 4), (4, 6)],
        ),
        (
            {"time_step_limit": [0, float("inf")], "note": "NaN or Infinity", "x": float("nan")},
            "dim",
            [(8, 64)],
        ),
    ],
)
def test_each_family_says_its_layers_in_its_own_way(config, settings, keys, expected):
    assert layers_of(config(**settings), *keys.split()) == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({**DELTA, "full_attention_interval": 4, "linear_key_head_dim": 512}, "delta_rule_decode"),
        ({"layer_types": ["full_attention", "novel"] * 4}, "novel"),
        ({**MAMBA, "attn_layer_indices": [3], "mamba_hidden_act": "gelu"}, "mamba_hidden_act"),
        ({"novel_window_schedule": [1, 2]}, "novel_window_schedule"),
    ],
)
def test_what_is_not_covered_is_no_silent_pass(config, tmp_path, settings, words):
    suite = tmp_path / "suite.json"
    suite.write_text('{"groups": [{"operator": "paged_attention", "axes": {"len": 20.0}}]}')
    command = "check", suite, "--model", config(**settings), "--device", "cpu", "--check", "values"
    done = kvgate(*command)
    assert done.returncode == 3
    assert words in done.stdout.partition("NOT CHECKED")[2]
    assert kvgate(*command, "--filter", "paged_attention").returncode == 0


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        (
            {
                **DELTA,
                "full_attention_interval": 4,
                "linear_allow_neg_eigval": True,
                "mamba_ssm_dtype": "float32",
            },
            ["heads=4,key_heads=2,key_dim=32,value_dim=16,beta_scale=2", "channels=192"],
        ),
        (
            {**MAMBA, "attn_layer_indices": [3], "mamba_hidden_act": "silu", "mamba_expand": 2},
            ["heads=8,groups=1,dim=16,state_size=32", "channels=192,bias=on"],
        ),
    ],
)
def test_a_recurrent_layer_is_checked_with_its_convolution(config, settings, shapes):
    model = config(**settings)
    listed = kvgate("list", "cases", "--model", model)
    assert all(shape in listed.stdout for shape in shapes), listed.stdout
    assert "may change" not in kvgate("list", "layers", "--model", model).stderr
    done = kvgate("check", "--model", model, "--device", "cpu", "--filter", "*_update")
    assert done.returncode == 0, done.stdout


def gguf(values):
    def text(word):
        return struct.pack("<Q", len(word)) + word.encode()

    def typed(value):
        if isinstance(value, list):
            items = [typed(item) for item in value]
            return struct.pack("<I4sQ", 9, items[0][:4], len(items)) + b"".join(
                i[4:] for i in items
            )
        return (
            struct.pack("<I", 8) + text(value)
            if isinstance(value, str)
            else struct.pack("<II", 4, value)
        )

    return (
        b"GGUF"
        + struct.pack("<IQQ", 3, 0, len(values))
        + b"".join(text(key) + typed(value) for key, value in values.items())
    )


def test_a_gguf_header_is_read_and_a_cut_one_is_named(tmp_path):
    own = {
        "block_count": 8,
        "attention.head_count": 24,
        "attention.head_count_kv": 4,
        "attention.key_length": 256,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": 48,
        "ssm.inner_size": 6144,
    }
    header = gguf(
        {"general.architecture": "qwen35", "tokenizer.ggml.tokens": ["a"] * 5000}
        | {f"qwen35.{k}": v for k, v in own.items()}
    )
    (tmp_path / "model.gguf").write_bytes(header + bytes(64))
    assert layers_of(tmp_path / "model.gguf", "state", "dim") == [
        (6, [48, 128, 128], None),
        (2, None, 256),
    ]
    (tmp_path / "model.gguf").write_bytes(header[:-3])
    assert (
        "ends within its header"
        in kvgate("list", "layers", "--model", tmp_path / "model.gguf").stderr
    )


@pytest.mark.parametrize("indent", [None, 2])
def test_a_trace_may_be_one_list(tmp_path, indent):
    rows = [{"input_length": 100.0 + i, "output_length": 7, "hash_ids": [1.0, i]} for i in range(9)]
    (tmp_path / "list.json").write_text(json.dumps(rows, indent=indent))
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, rows)))
    listed, lines = (
        kvgate("list", "cases", "--trace", tmp_path / name) for name in ("list.json", "lines.jsonl")
    )
    assert (listed.returncode, listed.stdout) == (0, lines.stdout)


@pytest.mark.skipif(not SAMPLES.exists(), reason="KVGATE_SAMPLES does not name the sample files")
def test_real_configs_give_their_expected_layers():
    for name, expected in json.loads((SAMPLES / "expected.json").read_text()).items():
        keys = sorted({key for layer in expected for key in layer} - {"count", "note", "scale"})
        wanted = [tuple(layer.get(key) for key in ("count", *keys)) for layer in expected]
        assert sorted(layers_of(SAMPLES / name, *keys), key=str) == sorted(wanted, key=str), name
        scales = {round(scale or 0, 6) for _, scale in layers_of(SAMPLES / name, "scale")}
        assert scales == {layer.get("scale", 0) for layer in expected}, name
