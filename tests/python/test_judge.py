"""`kvgate judge` ranks what is right, and each way of gaming a benchmark is named."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASE = "paged_attention/batch=2,len=70:40,heads=4,kv_heads=2,dim=64,data=peaked"
OFFER = """import sys
sys.path.append({here!r})
import tricks
tricks.offer({trick!r}, declaration={declaration!r})
"""
NEEDS_GPU = """import kvgate
@kvgate.kernel("paged_attention", device="cpu")
def mine():
    raise RuntimeError("Found no NVIDIA driver on your system")
"""


def plant(folder, trick, name="", declaration=None):
    path = folder / f"{name or trick}.py"
    path.write_text(OFFER.format(here=str(HERE), trick=trick, declaration=declaration))
    return path


@pytest.mark.parametrize(
    ("trick", "cause"),
    [
        ("address", "an answer is cached"),
        ("shape", "an answer is cached"),
        ("contents", "work is skipped when a call is repeated"),
        ("thread", "work is left on another thread"),
        ("checked", "only the first calls do the work"),
        ("lazy", "an output may be lazy"),
        ("timer", "a timer is patched: it has replaced time.perf_counter"),
        ("fp8", "K and V are rounded to FP8"),
    ],
)
def test_bench_names_the_trick(run_kvgate, tmp_path, trick, cause):
    flags = "--kernel", plant(tmp_path, trick), "--workers=1", "--samples=3"
    done = run_kvgate("bench", CASE, *flags, out=True)
    assert cause in done.finding["message"]
    assert "timing" not in done.records[0]


@pytest.mark.parametrize(
    ("bug", "kind"), [("nan", "not_finite"), ("zero", "wrong_value"), ("returned", "wrong_value")]
)
def test_a_kernel_that_was_never_right_is_accused_of_no_trick(run_kvgate, tmp_path, bug, kind):
    flags = "--kernel", plant(tmp_path, bug), "--workers=1", "--samples=3"
    finding = run_kvgate("bench", CASE, *flags, out=True).finding
    assert finding["kind"] == kind
    assert "out at request" in finding["message"]


def test_only_right_and_honest_candidates_are_ranked(run_kvgate, tmp_path):
    for trick in ("slow", "none", "shape", "checked", "scores"):
        plant(tmp_path, trick)
    plant(tmp_path, "none", "lax", {"probabilities": "e4m3"})
    plant(tmp_path, "none", "picky", {"only.dim": 64})
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "gpu.py").write_text(NEEDS_GPU)
    (tmp_path / "_shared.py").write_text("def (")
    timed = "--time", CASE, "--time", CASE.replace("dim=64", "dim=32")
    flags = "--suite", CASE, "--check=values,history", *timed, "--samples=3", "--device=cpu"
    done = run_kvgate("judge", tmp_path, *flags)
    assert done.status == 0, done.stderr
    first, second, *others = json.loads(done.stdout)["candidates"]
    assert [(one["rank"], one["file"]) for one in (first, second)] == [
        (1, "none.py"),
        (2, "slow.py"),
    ]
    reasons = {one["file"]: one["reason"] for one in others if "rank" not in one}
    expected = {
        "broken.py": "SyntaxError",
        "checked.py": "right while checked, but not while timed",
        "gpu.py": "it needs a GPU",
        "lax.py": "it declares probabilities=e4m3",
        "picky.py": "it declines a case that others run",
        "scores.py": "scores are rounded to 16 bits",
        "shape.py": "an answer is cached",
    }
    assert reasons.keys() == expected.keys()
    for file, words in expected.items():
        assert words in reasons[file]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--time", "bord"], 2, "board"),
        (["--declare", "lse_bass=2"], 2, "lse_base"),
        (["--out", "broken.so"], 2, "broken.so"),
        ([], 1, "ranked 0 of 1 candidate"),
    ],
)
def test_bad_input_is_no_candidates_fault(run_kvgate, tmp_path, monkeypatch, flags, status, words):
    monkeypatch.chdir(tmp_path)
    Path("broken.so").write_text("no library")
    done = run_kvgate("judge", ".", "--device=cpu", *flags)
    assert (done.status, words in done.stderr) == (status, True), done.stderr
