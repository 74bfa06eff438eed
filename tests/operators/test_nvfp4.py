"""NVFP4, whose scales are tensors of their own, against NumPy."""

import numpy as np
import pytest
from numpy_caches import fp4_with_e4m3_scales, read_e2m1, real, scaled
from numpy_operators import run
from operator_calls import open_call

LAYOUTS = ["nhd", "hnd", "combined", "layers", "unequal"]


def attend(call, swapped=False):
    t = call.tensors
    for side in "kv":
        codes = t[f"{side}_cache"] << 4 | t[f"{side}_cache"] >> 4 if swapped else t[f"{side}_cache"]
        t[f"{side}_cache"] = scaled(read_e2m1(codes), real(t[f"{side}_scale_cache"]))
    return run(call).judge()


@pytest.mark.parametrize("data", ["normal", "census", "codes"])
@pytest.mark.parametrize("cache", LAYOUTS)
def test_attention_reads_it(cache, data):
    case = f"paged_attention/batch=2,len=70:9,heads=4,kv_heads=2,kv=nvfp4,cache={cache},data={data}"
    assert attend(open_call(case)).message == ""


def test_swapped_nibbles_fail():
    assert attend(open_call("paged_attention/len=70,kv=nvfp4"), swapped=True).kind == "wrong_value"


@pytest.mark.parametrize("data", ["normal", "extreme"])
@pytest.mark.parametrize("cache", LAYOUTS)
def test_an_append_writes_it(cache, data):
    call = open_call(f"kv_append/batch=3,len=20,tokens=2,kv=nvfp4,cache={cache},data={data}")
    t = call.tensors
    at = np.divmod(t["slots"], 16)
    for side in "kv":
        codes, scales = fp4_with_e4m3_scales(t[side], 0, t[f"{side}_scale"])
        t[f"{side}_cache"][at] = codes
        t[f"{side}_scale_cache"].view(np.uint8)[at] = scales
    assert call.judge().message == ""
    t["v_scale_cache"].view(np.uint8)[at] ^= 2
    assert "v_cache" in call.judge().message
