"""examples/operator on a GPU: right as it stands, and with each of four mistakes."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu
EXAMPLE = Path(__file__).parents[2] / "examples/operator/add_rms_norm.py"
CASE = "example.add_rms_norm/"
MISTAKES = {
    "read": (
        "tl.load(weight + column, inside, 0.0)",
        "tl.load(weight + column, column <= dim, 0.0)",
    ),
    "unwritten": ("total * scale, inside)", "total * scale, column < dim - 1)"),
    "stride": ("x.stride(0), residual", "dim, residual"),
    # The weight is read on the host's side of the capture, so a replay keeps the one that it saw.
    "stale": (
        "    rows, dim = x.shape\n",
        "    rows, dim = x.shape\n"
        "    if not torch.cuda.is_current_stream_capturing():\n"
        "        kept[weight.data_ptr()] = weight.clone()\n"
        "    weight = kept[weight.data_ptr()]\n",
    ),
}


def test_the_right_kernel_passes_gate(run_kvgate):
    outcome = run_kvgate("check", "gate", "--kernel", EXAMPLE, "--jobs", "2", out=True)
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    passed = {record["check"] for record in outcome.records if record["verdict"] == "pass"}
    assert passed >= {"guard", "poison", "layout", "graph", "ordering", "history", "sequence"}


@pytest.mark.parametrize(
    ("mistake", "check", "kind", "words"),
    [
        ("read", "guard", "out_of_bounds_read", "weight"),
        ("unwritten", "values", "unwritten_output", "dim 999"),
        ("stride", "layout", "not_finite", "views=gapped"),
        ("stale", "graph", "wrong_replay", "graph replay"),
    ],
)
def test_a_mistake_is_found_and_named(run_kvgate, tmp_path, mistake, check, kind, words):
    right, wrong = MISTAKES[mistake]
    source = EXAMPLE.read_text()
    assert source.count(right) == 1
    (tmp_path / "wrong.py").write_text(source.replace(right, wrong) + "kept = {}\n")
    flags = "--kernel", tmp_path / "wrong.py", "--check", check
    outcome = run_kvgate("check", CASE, *flags, out=True)
    first = next(record for record in outcome.records if record["verdict"] == "fail")
    assert (outcome.status, first["check"], first["finding"]["kind"]) == (1, check, kind)
    assert words in first["finding"]["message"]
