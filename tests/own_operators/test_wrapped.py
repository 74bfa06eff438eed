from pathlib import Path

import pytest

FUSED = Path(__file__).with_name("fused.py")


def test_a_fused_kernel_gets_the_wrapped_operators_cases(kvgate):
    run = kvgate("check", "smoke", "--kernel", FUSED, "--jobs", "1")
    assert run.status == 0, run.text
    assert {"poison", "edges", "huge"} <= {record["check"] for record in run.having("pass")}


@pytest.mark.parametrize("step", ["before", "after"])
def test_a_mistake_in_either_step_is_found(kvgate, step):
    run = kvgate(
        "check", "toy.fused/len=40", "--kernel", f"{FUSED},bug={step}", "--check", "values"
    )
    (failure,) = run.having("fail")
    assert (failure["finding"]["kind"], failure["bound"]) == ("wrong_value", "estimated")
