"""The mma kernels in the emulator, which holds each launch to the limits of a named GPU."""

import json
import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("KVGATE_BUILD", Path(__file__).parents[2] / "build")).resolve()
LIBRARY = BUILD / "tests/kernels/emulator/mma_on_host.so"
GPUS = ["a100", "rtx3090", "l4", "h100", "b200", "rtx5090"]

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="the emulator needs Boost.Context")

# The most shared memory that each kernel asks for, and rows that blocks must share.
LARGEST = [
    "paged_attention/len=700,heads=8,kv_heads=1,dim=64,kv=fp8",
    "paged_attention/len=300,heads=16,kv_heads=1,dim=512",
    "paged_attention/len=300,tokens=5,heads=16,kv_heads=1,dim=256",
    "mla_decode/len=200",
    "mla_decode/batch=2,len=100,heads=128,splits=2",
    "sparse_mla_decode/batch=2,len=300,heads=128,k=96,kv=656,holes=on",
    "paged_mqa_logits/len=700,tokens=8,heads=160",
    "topk/len=200000,k=16384",
    "topk/batch=3,len=40000:9:131072,data=close",
    "delta_rule_decode/tokens=6,heads=1,key_heads=1,key_dim=256,value_dim=24,decay=channel",
    "ssm_update/tokens=5,heads=1,groups=1,dim=136,state_size=16,z=on,state=fp16,drafts=on",
]

# With few multiprocessors, blocks are large, and each runs several pieces round its ring.
CROWDED = [
    "paged_attention/batch=7,len=ragged-500,heads=8,kv_heads=2",
    "paged_attention/batch=5,len=300:41:0:170:90,tokens=1:40:0:1:3,heads=7,kv_heads=1,window=100",
    "paged_attention/batch=2,len=200:90,tokens=35,heads=8,kv_heads=1,kv=fp8,mask=tree,alibi=on",
    "paged_attention/batch=3,len=ragged-200,tokens=3,heads=12,kv_heads=1,dim=512,mask=tree",
    *(
        f"paged_attention/batch=3,len=150:0:77,tokens=3,heads=4,kv_heads=1,dim=512,{mask}"
        for mask in ("page=3,window=50,softcap=30", "page=48,chunk=40")
    ),
    # A narrower V, and selected pages, on either kernel.
    *(
        f"paged_attention/batch=2,len=300:70,tokens={tokens},heads=16,kv_heads=2,{axes}"
        for tokens in (1, 5)
        for axes in ("dim=192,v_dim=128", "dim=192,v_dim=128,kv=fp8,cache=packed")
    ),
    "paged_attention/batch=3,len=300:70:0,heads=4,kv_heads=2,selected=3,table=interleaved",
    "paged_attention/batch=3,len=300:70:2,tokens=3,heads=40,kv_heads=2,page=7,selected=7",
    "paged_attention/batch=3,len=300:70:9,tokens=3:0:2,heads=16,kv_heads=1,selected=3,splits=3",
    "paged_attention/batch=3,len=300:70:9,tokens=1:0:1,heads=32,kv_heads=1,dim=64,selected=30",
    *(
        f"mla_decode/batch=5,len=ragged-150,{shape},kv={kv}"
        for shape in ("heads=32", "heads=40,tokens=3,mask=tree")
        for kv in ("bf16", "fp16", "fp8,q=fp8", "e5m2,q=fp16", "656", "584")
    ),
    # Ragged queries: in runs of several tokens, of one, and as trees.
    *(
        f"mla_decode/batch=5,len=150:41:0:70:9,{axes}"
        for axes in (
            "tokens=1:23:0:4:9,heads=16",
            "tokens=2:11:0:0:9,heads=12,kv=fp8,splits=2",
            "tokens=1:3:0:0:2,heads=80",
            "tokens=1:7:0:3:9,heads=16,mask=tree",
        )
    ),
    "sparse_mla_decode/batch=5,len=400,heads=64,k=150,kv=584,holes=on,sinks=on,data=peaked",
    # Two pools, with lists that end inside a piece; and more tiles than are looked up at once.
    "sparse_mla_decode/batch=3,len=400,k=150,kv=584,counts=on,extra_k=170,extra_page=2,splits=3",
    "sparse_mla_decode/batch=2,len=400,tokens=2,heads=16,k=70,kv=656,extra_k=90",
    "mla_decode/batch=2,len=600:530,heads=64,page=3,data=peaked",
    "paged_mqa_logits/batch=5,len=ragged-900,tokens=5",
    "topk/batch=3,len=400000:70000:5",
    # The k-th score among few ties and among many; in the first bin and in the last.
    *(
        f"topk/batch=2,len=9000:2050,k={k},data={data}"
        for k in (3, 2048)
        for data in ("normal", "narrow", "ties", "rising", "extreme", "nan")
    ),
    # Rows that start between vectors, and are shorter than what is loaded ahead of their length.
    *(
        f"topk/batch=4,len=70001:513:40003:30,capacity=80001,views=gapped,{axes}"
        for axes in ("k=509,data=nan", "k=512,data=ties", "k=64,lookup=on")
    ),
]

# The prefix on either kernel, in one row or in several; and batches that share little or nothing.
SHARING = [
    f"paged_attention/{axes}"
    for axes in (
        "batch=3,len=700:600:0,prefix=590,heads=4,kv_heads=1,sinks=on,data=needles",
        "batch=20,len=300:270,prefix=260,heads=16,kv_heads=2,kv=fp8,table=csr,data=census",
        "batch=3,len=400,prefix=390,tokens=9,heads=16,kv_heads=1,mask=tree,table=interleaved",
        "batch=3,len=400:300:330,prefix=300,tokens=1:0:40,heads=4,kv_heads=1,page=1,splits=2",
        "batch=2,len=200,prefix=200,heads=2,kv_heads=1,alibi=on",
        "batch=2,len=300:5,heads=2,kv_heads=1,views=gapped",
    )
]


@pytest.fixture
def check(tmp_path):
    def run(gpu, *words, options=""):
        out = tmp_path / "out.json"
        kernel = ("--kernel", f"{LIBRARY}{options}", "--device", "cpu", "--timeout", "200")
        done = subprocess.run(
            [BUILD / "bin/kvgate", "check", *words, *kernel, "--out", out],
            env=os.environ | {"KVGATE_EMULATED_GPU": gpu},
            capture_output=True,
            text=True,
        )
        results = json.loads(out.read_text())["results"] if out.exists() else []
        return done.returncode, done.stdout + done.stderr, [r["verdict"] for r in results]

    return run


@pytest.mark.parametrize("gpu", GPUS)
def test_the_largest_launches_keep_within_each_gpus_limits(check, gpu):
    status, text, verdicts = check(gpu, *LARGEST, "--check", "values")
    assert (status, verdicts) == (0, ["pass"] * len(LARGEST)), text


@pytest.mark.parametrize("gpu", GPUS)
def test_a_part_of_gate_passes_on_each_gpu(check, gpu):
    groups = [word for name in ("core", "features") for word in ("--filter", f"*-{name}")]
    shard = f"{GPUS.index(gpu) + 1}/{2 * len(GPUS)}"
    status, text, verdicts = check(gpu, "gate", *groups, "--shard", shard, "--check", "values")
    assert (status, verdicts.count("pass") > 25) == (0, True), text


def test_blocks_that_run_several_pieces_are_right_and_safe(check):
    status, text, verdicts = check(
        "l4", *CROWDED, "--check", "guard,values,graph", options=",sms=2"
    )
    assert (status, verdicts) == (0, ["pass"] * 3 * len(CROWDED)), text


def test_a_shared_prefix_is_right_and_safe(check):
    checks = ("--check", "guard,values,graph")
    status, text, verdicts = check("l4", *SHARING, *checks, options=",sms=4,prefix=shared")
    assert (status, verdicts) == (0, ["pass"] * 3 * len(SHARING)), text


def test_an_older_gpu_is_unsupported_with_the_reason(check):
    status, text, _ = check("t4", "mla_decode/len=20")
    assert (status, "8.0 or later, not 7.5" in text) == (3, True), text


@pytest.mark.parametrize("option", ["sms=0", "sms=4x", "sms=", "shared_kb=98", "shared_kb=1e9"])
def test_a_bad_limit_is_refused_by_name(check, option):
    status, text, _ = check("a100", "mla_decode/len=20", options=f",{option}")
    assert (status, f"{option.split('=')[0]}: expected a whole number" in text) == (2, True), text
