"""The check `sequence` on the recurrent operators."""

import pytest

DELTA = "delta_rule_decode/heads=1,key_heads=1,key_dim=32,value_dim=8"
SSM = "ssm_update/heads=1,groups=1,dim=8,state_size=32"


def facts_of(run, case, kernel="cpu"):
    done = run("check", case, "--kernel", kernel, "--check", "sequence")
    assert done.status == 0, done.text
    return done.records[0]["facts"]


@pytest.mark.parametrize("case", [DELTA, SSM])
def test_drift_adds_up_in_a_state_of_16_bits(run, case):
    def drift(state, steps):
        facts = facts_of(run, f"{case},data=slow,state={state},steps={steps}")
        assert facts["steps"] == steps
        return facts["drift"]

    assert 0 < drift("fp32", 2000) < 1e-5
    assert 3 * drift("bf16", 2) < drift("bf16", 2000) < 0.5


def test_the_convolution_never_drifts(run):
    case = "conv_update/batch=2,tokens=3,channels=16,drafts=on,steps=200"
    assert facts_of(run, case) == {"steps": 200, "drift": 0}


@pytest.mark.parametrize("fault", ["null_slot_followed", "padding_clamped", "softplus_overflow"])
def test_it_brings_in_padding_and_other_patterns(run, fault):
    case = "delta_rule_decode/batch=3,heads=4,key_heads=1,key_dim=32,value_dim=8"
    done = run("check", case, "--kernel", f"faults:{fault}", "--check", "values,sequence")
    assert [record["check"] for record in done.having("fail")] == ["sequence"], done.text
