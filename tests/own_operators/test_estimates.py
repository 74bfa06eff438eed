"""The trial behind the multiple of an estimated bound. docs/own-operators.md gives its rates."""

from pathlib import Path

import pytest

KERNELS = Path(__file__).with_name("estimates.py")
CASES = [
    f"trial.{name}/n={n},type={dtype},seed={seed}"
    for name in ("rms_norm", "layer_norm", "softmax", "project")
    for n in (16, 128, 1000, 8192)
    for dtype in ("fp32", "fp16", "bf16")
    for seed in range(3)
]


@pytest.mark.parametrize(
    ("option", "least", "most"),
    [
        ("sums=in_order", 0, 0),
        ("sums=by_lanes", 0, 0),
        ("gain=1.02", 144, 144),
        ("sums=coarse", 120, 144),
        ("sums=short", 100, 144),
    ],
)
def test_how_many_cases_fail(kvgate, option, least, most):
    run = kvgate(
        "check", *CASES, "--kernel", f"{KERNELS},{option}", "--check", "values", "--jobs", "1"
    )
    print(option, len(run.having("fail")), max(r["bound_share"] for r in run.document["results"]))
    assert len(run.document["results"]) == len(CASES)
    assert least <= len(run.having("fail")) <= most
