"""Operators that kvgate has never heard of get every check that they can."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASE = "toy.beads/lanes=4,run=40:7:0:13"
CHECKS = (
    "guard values poison layout huge edges equivalence graph history ordering placement refusal"
)


@pytest.mark.parametrize("language", ["toy.py", "c.so", "cpp.so"])
def test_a_right_kernel_passes_every_check_or_has_a_reason(kvgate, built, language):
    operator = HERE / language if language.endswith(".py") else built / language
    run = kvgate("check", "smoke", "--kernel", built / "beads.so", "--operator", operator)
    assert run.status == 0, run.text
    assert {record["check"] for record in run.having("pass")} == set(CHECKS.split())
    assert {entry["check"] for entry in run.document["not_applicable"]} == {"selection", "sequence"}
    assert {record["bound"] for record in run.having("pass") if "bound" in record} == {"stated"}


@pytest.mark.parametrize(
    ("bug", "kind", "smallest"),
    [
        ("guard", "out_of_bounds_read", "lanes=1,run=0,knot=1,hue=8"),
        ("values", "wrong_value", "lanes=1,run=0,knot=1,hue=8"),
        ("poison", "reads_unused", "lanes=1,run=1,knot=2,hue=8"),
        ("layout", "not_finite", "lanes=2,run=0,knot=1,hue=8,views=gapped"),
        ("huge", "crash", "lanes=1,run=2,knot=1,hue=8"),
        ("edges", "unwritten_output", "lanes=1,run=129,knot=1,hue=8"),
        ("equivalence", "batch_dependent", "lanes=1,run=3"),
        ("graph", "wrong_replay", "lanes=1,run=0,knot=1,hue=8"),
        ("history", "history_dependent", "lanes=1,run=0,knot=1,hue=8"),
        ("ordering", "race", "lanes=1,run=0,knot=1,hue=8"),
        ("placement", "wrong_device", "lanes=1,run=0,knot=1,hue=8"),
        ("refusal", "not_refused", "lanes=1,run=0,knot=1,hue=8"),
    ],
)
def test_each_check_catches_its_bug_and_it_shrinks(kvgate, built, bug, kind, smallest):
    flags = "--kernel", f"{built}/beads.so,bug={bug}", "--operator", built / "c.so", "--check", bug
    (failure,) = kvgate("check", CASE, *flags).having("fail")
    assert failure["finding"]["kind"] == kind
    assert f"--operator {built}/c.so" in failure["finding"]["again"]
    assert f"smallest: toy.beads/{smallest}" in kvgate("shrink", CASE, *flags).text


def test_a_stateful_kernel_passes_gate(kvgate, built):
    run = kvgate("check", "gate", "--kernel", built / "purse.so", "--operator", HERE / "purse.py")
    assert run.status == 0, run.text
    assert {"sequence", "huge", "graph"} <= {record["check"] for record in run.having("pass")}


@pytest.mark.parametrize(
    ("bug", "check", "words"),
    [
        ("other", "values", "a row that owner does not name is written"),
        ("padding", "edges", "the row that stands for padding is written"),
        ("padding", "sequence", "the row that stands for padding is written"),
        ("stale", "graph", "wrong under graph replay"),
    ],
)
def test_a_state_is_guarded(kvgate, built, bug, check, words):
    flags = "--kernel", f"{built}/purse.so,bug={bug}", "--operator", HERE / "purse.py"
    (failure,) = kvgate("check", "toy.purse/", *flags, "--check", check).having("fail")
    assert words in failure["finding"]["message"]


def test_it_is_timed_placed_explored_dumped_and_compared(kvgate, built, tmp_path):
    flags = "--kernel", built / "beads.so", "--operator", HERE / "toy.py"
    (timed,) = kvgate("bench", *flags, "--workers", "1", "--samples", "3").having("pass")
    assert timed["timing"]["floor_us"] > 0
    assert timed["timing"]["bytes"] == 4 * (3 * 16 + 4 * 4 * 16 + 4 + 3 + 3 * 16)
    assert kvgate("check", f"{CASE},placement=requests-2", *flags).status == 0
    assert len({r["case"] for r in kvgate("explore", *flags, "--cases", "30").having("pass")}) > 20
    assert kvgate("dump", CASE, *flags[2:], "--out", "step.safetensors").status == 0
    assert kvgate("check", "step.safetensors", *flags).status == 0

    (tmp_path / "base.json").write_text(json.dumps(kvgate("check", CASE, *flags).document))
    (tmp_path / "toy.py").write_text((HERE / "toy.py").read_text().replace("rtol=1e-5", "rtol=0.5"))
    head = kvgate("check", CASE, *flags[:3], "toy.py")
    assert "the bound of shade accepts an answer that is 2% off" in head.text
    (tmp_path / "head.json").write_text(json.dumps(head.document))
    assert kvgate("compare", "base.json", "base.json").status == 0
    assert kvgate("compare", "base.json", "head.json").status == 1


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            '"fp32", "lanes hue"),\n        "jar"',
            '"fp32", "lanes heu"),\n        "jar"',
            "tensors.tint.dims: unknown axis 'heu'; did you mean 'hue'",
        ),
        ('Output("fp32"', 'Output("fp33"', "tensors.shade.dtype: unknown type"),
        ('into="jar"', 'into="jug"', "tensors.string: it points into 'jug'"),
        ('into="jar"', 'into="tint"', "the first dim of 'tint' must be its rows"),
        ('"count": Lengths("lanes"),', "", "needs a metadata tensor"),
        ('"toy.beads"', '"beads"', "it needs a dot"),
        (
            'Output("fp32", "lanes hue")',
            'Output("fp32", "lanes")',
            "it gave shade a value of the shape [3, 16]",
        ),
        ("return tint +", "return np.nan +", "leaves shade[0, 0] unset or NaN"),
        ("def beads(tint,", "def beads(tints,", "Did you mean tint?"),
        ("kvgate.Tolerance(rtol=1e-5, atol=1e-5)", '"stated"', "return shade as Bounded"),
    ],
)
def test_a_contradiction_is_refused_at_load(kvgate, tmp_path, right, wrong, message):
    source = (HERE / "toy.py").read_text()
    assert source.count(right) == 1
    (tmp_path / "toy.py").write_text(source.replace(right, wrong))
    run = kvgate("list", "operators", "--operator", "toy.py")
    assert run.status == 2
    assert message in run.text
