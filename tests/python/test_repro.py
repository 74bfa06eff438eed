"""`kvgate repro` writes a script that shows the bug without kvgate, and passes once it is fixed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kvgate.repro.recording import Recording
from kvgate.repro.script import compose
from kvgate.repro.symptom import symptom_of

RIGHT = (Path(__file__).parents[2] / "examples/numpy/attention.py").read_text()
CASE = "paged_attention/len=2,heads=1,kv_heads=1,dim=8,page=1"
ADD = """
from __future__ import annotations
import kvgate
from kvgate.tuning import Fastest

def helper(x, more): return x + more

@kvgate.kernel("other")
def another(x): ...

@kvgate.kernel("add", name="mine")
class Add:
    def setup(self, more="0"):
        self.more = int(more)

    def run(self, call: kvgate.Call):
        x = call.view(call.tensors["x"])
        return Fastest[int]("more").run(call, [self.more], lambda more: helper(x, more))

if __name__ == "__main__":
    raise SystemExit("the file's own main")
"""


@pytest.fixture
def repro(run_kvgate, tmp_path):
    def run(source, case, *flags):
        (tmp_path / "mine.py").write_text(source)
        flags = "--device", "cpu", "--check", "values", "--out", tmp_path / "repro.py", *flags
        return run_kvgate("repro", case, "--kernel", tmp_path / "mine.py", *flags)

    return run


@pytest.fixture
def run_alone(tmp_path):
    """In a process in which the real kvgate cannot be imported."""

    def run(text):
        (script := tmp_path / "alone.py").write_text(text)
        start = "import runpy, sys; sys.modules['kvgate'] = None; "
        start += "runpy.run_path(sys.argv[1], run_name='__main__')"
        return subprocess.run([sys.executable, "-c", start, script], capture_output=True, text=True)

    return run


def test_the_script_has_the_shrunk_case_and_fails_until_the_fix(repro, run_alone, tmp_path):
    right, wrong = "scores = scale *", "scores = 1.1 * scale *"
    done = repro(RIGHT.replace(right, wrong), CASE.replace("dim=8", "dim=16"))
    assert done.status == 0, done.stderr
    text = (tmp_path / "repro.py").read_text()
    assert f"{CASE}\n" in text and len(text) < 10000
    assert "ended with status 1" in done.stdout
    assert run_alone(text.replace(wrong, right)).returncode == 0


def test_a_script_that_does_not_show_the_bug_is_not_handed_over(repro, tmp_path):
    only_in_kvgate = "import os\n" + RIGHT.replace(
        "scores = scale *", "scores = (1 + ('KVGATE_WORKER' in os.environ)) * scale *"
    )
    done = repro(only_in_kvgate, CASE, "--seconds", "0.001")
    assert (done.status, (tmp_path / "repro.py").exists()) == (3, False)
    assert "the script does not show it" in done.stderr


def test_bad_input_is_refused(repro, run_kvgate, tmp_path):
    compiled = run_kvgate("repro", CASE, "--kernel", "faults:scale_off")
    assert (compiled.status, "no Python file" in compiled.stderr) == (2, True)
    own_file = repro(RIGHT, CASE, "--out", tmp_path / "mine.py")
    assert (own_file.status, (tmp_path / "mine.py").read_text()) == (2, RIGHT)


def test_a_case_that_cannot_run_says_why(repro):
    done = repro(RIGHT, f"{CASE},kv=fp8")
    assert (done.status, "does not list 'kv_e4m3'" in done.stderr) == (3, True), done.stderr


def script_for(source, arrays, **more):
    """Its x is [0, 2], and its out has the same shape."""
    tensors = {"x": (0, 0, "float32", (2,), (2,)), "out": (1, 0, "float32", (2,), (1,))}
    buffers = [np.arange(3, dtype="f4").tobytes(), bytes(8)]
    recording = Recording(buffers, tensors, {}, [], ["out"], [])
    answer = {"out": np.array([1, 3], "f4").tobytes()}
    case = {
        "kernel": ("add", "mine"),
        "options": {},
        "guarded_side": "end",
        "zeroed_workspace": False,
        "seconds": 60,
        **vars(recording),
        **symptom_of({"message": "a wrong choice"}, recording, answer),
        **more,
    }
    return compose(["A heading"], source, ["on_cpu", arrays], case)


def test_a_pytorch_class_gets_its_option_and_loses_the_other_kernels(run_alone):
    text = script_for(ADD, "with_torch", options={"more": "1"})
    assert "def another" not in text
    done = run_alone(text)
    assert "is the wrong one that was recorded" in done.stdout, done.stderr


@pytest.mark.parametrize(("side", "step"), [("end", 12), ("start", -4)])
def test_a_stray_read_faults(run_alone, side, step):
    source = (
        "import kvgate, numpy\n@kvgate.kernel('add')\n"
        f"def mine(x): numpy.lib.stride_tricks.as_strided(x, [2], [{step}]).sum()"
    )
    done = run_alone(script_for(source, "with_numpy", guarded_side=side))
    assert "Segmentation fault" in done.stderr


def test_a_plain_function_is_called_with_the_same_views(run_kvgate, run_alone, tmp_path):
    """Its bug is a leak of NaN, for which the harness runs the case again on other inputs."""
    right, wrong = "flatten(0, 1)[:length]", "flatten(0, 1)[: length + 1]"
    source = Path(__file__).with_name("plain_functions.py").read_text()
    (tmp_path / "mine.py").write_text(source.replace(right, wrong))
    flags = "--kernel", f"{tmp_path}/mine.py:kernelbench", "--device=cpu", "--seconds=0"
    done = run_kvgate(
        "repro", CASE.replace("page=1", "page=4"), *flags, "--out", tmp_path / "repro.py"
    )
    assert done.status == 0, done.stderr
    text = (tmp_path / "repro.py").read_text()
    assert text.startswith("# not finite") and "def flashmla" not in text
    assert run_alone(text.replace(wrong, right)).returncode == 0
