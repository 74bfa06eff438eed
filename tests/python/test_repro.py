"""`kvgate repro` writes a script that shows the bug without kvgate, and passes once it is fixed."""

import subprocess
import sys
from pathlib import Path

import pytest

RIGHT = (Path(__file__).parents[2] / "examples/numpy/attention.py").read_text()
CASE = "paged_attention/len=3,heads=1,kv_heads=1,dim=8,page=4"
UNSHRUNK = "--seconds", "0.001"
TOP_K = """
import torch
import kvgate

@kvgate.kernel("token_filter", device="cpu", arrays="torch", features="top_p")
def another(scores): ...

@kvgate.kernel("token_filter", device="cpu", arrays="torch", features="top_k", name="mine")
class Filter:
    def setup(self, more="0"):
        self.more = int(more)

    def run(self, scores, top_k):
        place = (top_k[:, None].long() - 1 + self.more).clamp(max=scores.shape[1] - 1)
        cut = scores.sort(descending=True).values.gather(1, place)
        return scores.where(scores >= cut, -torch.inf)
"""


@pytest.fixture
def repro(run_kvgate, tmp_path):
    def run(source, case=CASE, *flags, kernel=""):
        (tmp_path / "mine.py").write_text(source)
        flags = "--device", "cpu", "--check", "values", "--out", tmp_path / "repro.py", *flags
        return run_kvgate("repro", case, "--kernel", f"{tmp_path / 'mine.py'}{kernel}", *flags)

    return run


def run_alone(script, text):
    """In a process in which the real kvgate cannot be imported."""
    script.write_text(text)
    start = "import runpy, sys; sys.modules['kvgate'] = None; "
    start += "runpy.run_path(sys.argv[1], run_name='__main__')"
    return subprocess.run([sys.executable, "-c", start, script], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("right", "wrong", "shown"),
    [
        ("scores = scale *", "scores = 1.1 * scale *", "expected"),
        ("top = scores.max", "assert len(keys) < 3, 'too long'; top = scores.max", "too long"),
        (
            "batch, tokens, heads",
            "np.lib.stride_tricks.as_strided(lengths, [len(lengths) + 1], [4]).sum(); "
            "batch, tokens, heads",
            "Segmentation fault",
        ),
    ],
)
def test_the_script_shows_the_bug_until_it_is_fixed(repro, tmp_path, right, wrong, shown):
    done = repro(RIGHT.replace(right, wrong), CASE, *UNSHRUNK)
    assert done.status == 0, done.stderr
    script = tmp_path / "repro.py"
    text = script.read_text()
    assert len(text) < 20000
    broken = run_alone(script, text)
    assert broken.returncode != 0
    assert shown in broken.stdout + broken.stderr
    assert run_alone(script, text.replace(wrong, right)).returncode == 0


def test_the_case_is_shrunk(repro, tmp_path):
    wrong = RIGHT.replace("weights @ v / total", "weights @ v / total + 1")
    assert repro(wrong, CASE + ",seed=3").status == 0
    assert "paged_attention/len=1,heads=1,kv_heads=1,dim=8" in (tmp_path / "repro.py").read_text()


def test_a_pytorch_class_with_an_option_and_a_wrong_choice(repro, tmp_path):
    done = repro(TOP_K, "token_filter/vocab=60", *UNSHRUNK, kernel=":mine,more=1")
    assert done.status == 0, done.stderr
    assert "too many tokens" in done.stdout
    assert "is the wrong one that was recorded" in done.stdout
    assert "def another" not in (tmp_path / "repro.py").read_text()


def test_a_script_that_does_not_show_the_bug_is_not_handed_over(repro, tmp_path):
    only_in_kvgate = "import os\n" + RIGHT.replace(
        "scores = scale *", "scores = (1 + ('KVGATE_WORKER' in os.environ)) * scale *"
    )
    done = repro(only_in_kvgate, CASE, *UNSHRUNK)
    assert (done.status, (tmp_path / "repro.py").exists()) == (3, False)
    assert "the script does not show it" in done.stderr


def test_bad_input_is_refused(repro, run_kvgate, tmp_path):
    passing = repro(RIGHT, CASE, *UNSHRUNK)
    assert (passing.status, "does not fail" in passing.stderr) == (2, True)
    compiled = run_kvgate("repro", CASE, "--kernel", "faults:scale_off")
    assert (compiled.status, "no Python file" in compiled.stderr) == (2, True)
    own_file = repro(RIGHT, CASE, "--out", tmp_path / "mine.py")
    assert (own_file.status, (tmp_path / "mine.py").read_text()) == (2, RIGHT)
