"""`bench --model` adds up a decode step, and never passes a part of one off as the whole."""

import json
from pathlib import Path

import jsonschema
import pytest

from kvgate_reports.commands import export

SCHEMA = json.loads((Path(__file__).parents[2] / "schemas/results.schema.json").read_text())
SMALL = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "num_hidden_layers": 8}
HYBRID = {
    "full_attention_interval": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 4,
}
INDEXER = {"index_topk": 32, "index_n_heads": 8, "index_head_dim": 128}
SPARSE = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, **INDEXER}
TWO_POOLS = {"head_dim": 512, "compress_ratios": [4] * 8, "sliding_window": 16, **INDEXER}


@pytest.fixture
def bench(kvgate, tmp_path):
    def run(model, *words):
        (tmp_path / "<m>.json").write_text(json.dumps(SMALL | model))
        return kvgate("bench", "--model", "<m>.json", "--workers=1", "--samples=1", *words)

    return run


@pytest.fixture
def page(tmp_path, capsys):
    """The last run's picture."""

    def draw():
        assert export.main([str(tmp_path / "results.json"), "--format", "html"]) == 0
        return capsys.readouterr().out

    return draw


def planned(run):
    assert run.status == 0, run.stderr
    jobs = [job["case"].partition("/") for job in json.loads(run.stdout)]
    return [(op, dict(axis.split("=") for axis in axes.split(","))) for op, _, axes in jobs]


def test_a_step_is_the_sum_of_each_layers_calls(bench, page):
    run = bench(HYBRID, "--step", "batch=3,len=50:70:30,kv=fp8", "--seed=5", "--against=cpu")
    jsonschema.validate(run.document, SCHEMA)
    steps = run.document["steps"]
    assert (run.status, [step["kernels"] for step in steps]) == (0, ["cpu", "cpu@2"]), run.stdout
    counts = {"delta_rule_decode": 6, "conv_update": 6, "paged_attention": 2, "kv_append": 2}
    for step in steps:
        own = {r["operator"]: r["timing"] for r in run.records if r["kernel"] == step["kernels"]}
        for total, part in (("us", "median_us"), ("floor_us", "floor_us")):
            expected = sum(count * own[op][part] for op, count in counts.items())
            assert step[total] == pytest.approx(expected, abs=0.05)
            assert sum(kind[total] for kind in step["layers"]) == pytest.approx(step[total])
        assert [(k["count"], k["name"]) for k in step["layers"]] == [(6, "GDN"), (2, "attention")]
        assert f" {step['us']:.1f} " in run.stdout
    assert "3 requests of 50 tokens on average, kv=fp8" in run.stdout
    drawn = page()
    assert ("&lt;m&gt;.json" in drawn, "<m>" in drawn, "Not timed" in drawn) == (True, False, False)


@pytest.mark.parametrize(
    ("model", "words", "status", "reason"),
    [
        (HYBRID, ["--filter=paged_attention"], 0, "left it out"),
        ({}, ["--kernel=faults:scale_off", "--kernel=cpu"], 1, "faults:scale_off: fail"),
        ({}, ["--kernel=faults:scale_off"], 1, "no kernel of this run implements it"),
        ({"cross_attention_layers": [3]}, [], 3, "no such operator"),
        ({"num_hidden_layers": None}, [], 3, "does not say how many"),
    ],
)
def test_what_was_not_timed_leaves_a_step_with_no_total(bench, page, model, words, status, reason):
    run = bench(model, "--step=len=40", *words)
    jsonschema.validate(run.document, SCHEMA)
    [step] = run.document["steps"]
    assert (run.status, step["us"], step["floor_us"]) == (status, None, None), run.stdout
    assert "total INCOMPLETE" in run.stdout
    for text in (run.stdout, json.dumps(step), page()):
        assert reason in text


def test_a_sparse_layer_has_its_indexer_and_no_dense_call(bench):
    cases = planned(bench(SPARSE, "--step=batch=2,len=90,kv=fp8", "--dry-run"))
    assert sorted((op, axes.get("kv", "")) for op, axes in cases) == [
        ("kv_append", "656"),
        ("kv_append", "fp8"),
        ("paged_mqa_logits", ""),
        ("sparse_mla_decode", "656"),
        ("topk", ""),
    ]


def test_an_indexer_of_compressed_rows_has_fewer_keys(bench):
    cases = dict(planned(bench(TWO_POOLS, "--step=len=400", "--dry-run")))
    lengths = [cases[op]["len"] for op in ("paged_mqa_logits", "topk", "sparse_mla_decode")]
    assert lengths == ["100", "100", "400"]


def test_several_tokens_make_a_speculative_step(bench):
    cases = dict(planned(bench(HYBRID, "--step=tokens=3", "--dry-run")))
    assert {axes["tokens"] for axes in cases.values()} == {"3"}
    assert cases["delta_rule_decode"]["drafts"] == cases["conv_update"]["drafts"] == "on"


def test_the_usual_steps_add_only_the_calls_that_the_suite_lacks(bench):
    suite = planned(bench(HYBRID, "serving-speed", "--dry-run"))
    added = [case for case in planned(bench(HYBRID, "--dry-run")) if case not in suite]
    assert [op for op, _ in added] == ["kv_append"] * 6


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("bacth=2", "did you mean 'batch'"),
        ("batch=0", "batch"),
        ("kv=656", "656"),
        ("state=bf16", "no layer of this model takes state"),
        ("64", "64"),
    ],
)
def test_a_bad_step_is_refused(bench, axes, message):
    run = bench({}, "--step", axes)
    assert (run.status, message in run.stderr.partition(f"--step {axes}: ")[2]) == (2, True)


def test_a_step_needs_a_model_and_a_picture_needs_a_step(kvgate, tmp_path, capsys):
    assert "needs --model" in kvgate("bench", "--step=batch=2").stderr
    assert "steps" not in kvgate("bench", "topk/len=64", "--workers=1", "--samples=1").document
    assert export.main([str(tmp_path / "results.json"), "--format", "html"]) == 2
    assert "no decode step" in capsys.readouterr().err
