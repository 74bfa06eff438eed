"""Green means that what the user meant was checked, and red names the right culprit."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

EXAMPLE = (Path(__file__).parents[2] / "examples/numpy/attention.py").read_text()
CASE = "paged_attention/batch=2,len=40:17,heads=4,kv_heads=2,dim=64"
VALUES = "--check", "values"


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("KVGATE_PYTHON", sys.executable)


@pytest.fixture
def mine(tmp_path):
    """Writes the NumPy example, with statements at the start of its body."""

    def write(statements="pass", features="lse fp16 multi_token", query="None"):
        start = textwrap.indent(statements, "    ")
        source = EXAMPLE.replace("    batch, tokens,", f"{start}\n    batch, tokens,", 1)
        source = source.replace('"lse fp16 multi_token"', f'"{features}", query={query}')
        source = source.replace("    scale: float,\n", "    scale: float,\n    call=None,\n")
        (tmp_path / "mine.py").write_text(source)
        return "--kernel", "mine.py"

    return write


def unchecked(run):
    assert run.status == 3, run.stdout + run.stderr
    return "\n".join(run.document["unchecked"])


@pytest.mark.parametrize("stage", ["query", "run"])
def test_a_kernel_that_declines_everything_does_not_pass_on_anothers_cases(kvgate, mine, stage):
    decline = 'kvgate.require(False, "no extension")'
    kernel = mine(query=f"lambda: {decline}") if stage == "query" else mine(decline)
    assert "mine: no extension" in unchecked(
        kvgate("check", CASE, *VALUES, *kernel, "--kernel", "cpu")
    )


@pytest.mark.parametrize("stage", ["query", "run"])
@pytest.mark.parametrize("shards", [1, 3])
def test_a_listed_feature_that_never_runs_is_not_a_pass(kvgate, mine, stage, shards):
    decline = 'kvgate.require("fp16" not in call.features, "not today")'
    kernel = mine(query=f"lambda call: {decline}") if stage == "query" else mine(decline)
    runs = [
        kvgate("check", "smoke", *VALUES, *kernel, "--shard", f"{i + 1}/{shards}")
        for i in range(shards)
    ]
    assert any(
        "fp16, which mine lists" in s for run in runs for s in run.document.get("unchecked", [])
    )


def test_smoke_exercises_a_feature_that_none_of_its_supported_cases_has(kvgate, mine):
    run = kvgate("check", "smoke", *VALUES, *mine(features="lse window"))
    assert run.status == 1
    assert all("window=" in record["case"] for record in run.records if record["verdict"] == "fail")


@pytest.mark.parametrize(
    "demand",
    [
        "k_cache.shape[1] == 2",
        "k_cache.shape[1:] == (16, 8, 128) and q.shape[2] == 32",
        "q.dtype == 'float16' and q.shape[1] == 4",
    ],
)
def test_a_narrow_kernel_gets_every_check_on_cases_that_it_supports(kvgate, mine, demand):
    kernel = mine(
        query=f'lambda q, k_cache: kvgate.require({demand}, "narrow")',
        features="lse fp16 multi_token" if "float16" in demand else "lse",
    )
    run = kvgate("check", "smoke", *kernel, "--check", "values,edges,huge")
    assert run.status == 0, run.stdout


def test_edges_goes_on_when_a_kernel_declines_empty_requests_late(kvgate, mine):
    kernel = mine('kvgate.require(lengths.all(), "no keys")\nscale *= 1 + (17 in lengths)')
    run = kvgate("check", "paged_attention/len=40,heads=4,kv_heads=2", *kernel, "--check", "edges")
    assert run.finding["kind"] in ("wrong_value", "wrong_gain")


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        (
            f"{CASE},placement=heads-2 --check guard --check placement",
            "the guard check on mine: it runs on one device",
        ),
        (
            f"{CASE} --check values,graph",
            "the graph check on mine: the kernel does not list 'graph'",
        ),
        (f"{CASE} {CASE},window=9 --check values", "window=9: the kernel does not list 'window'"),
        ("smoke --check values --filter attention --filter topk", "--filter topk"),
        (f"{CASE} chain --check values", "chain"),
    ],
)
def test_whatever_is_named_needs_a_passing_record(kvgate, mine, tmp_path, words, sentence):
    assert sentence in unchecked(kvgate("check", *words.split(), *mine(), "--junit", "junit.xml"))
    assert "<error" in (tmp_path / "junit.xml").read_text()


def test_every_kind_of_layer_needs_a_passing_record(kvgate, mine, tmp_path):
    config = {
        "model_type": "gemma3_text",
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "num_hidden_layers": 6,
        "sliding_window": 512,
        "max_position_embeddings": 1024,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "window=512" in unchecked(kvgate("check", "--model", "config.json", *VALUES, *mine()))


@pytest.mark.parametrize("flags", ["--require kv=fp8", "--filter attention --filter mla_decod"])
def test_a_glob_that_matches_nothing_is_bad_usage(kvgate, flags):
    run = kvgate("check", "smoke", *flags.split())
    assert (run.status, run.document) == (2, {})
    assert flags.split()[-1] in run.stderr


def test_a_misspelt_feature_is_refused(kvgate, mine):
    run = kvgate("check", "smoke", *mine(features="lse fp61"))
    assert run.status == 2
    assert "did you mean 'fp16'" in run.stderr


def test_a_driver_that_is_too_old_is_no_reason_to_pass_on_cpu(program, tmp_path, monkeypatch):
    if "built without CUDA" in subprocess.getoutput(f"{program} list devices"):
        pytest.skip("it needs the cuda device")
    source = (
        "int cuInit(int f) { return 0; } int cuDriverGetVersion(int* v) { *v = 9000; return 0; }"
    )
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    done = subprocess.run([program, "check", CASE], capture_output=True, text=True)
    assert done.returncode == 3
    assert "--device cpu" in done.stderr


def test_bench_verifies_a_run_that_follows_another(kvgate, mine, tmp_path):
    mine()
    with (tmp_path / "mine.py").open("a") as file:
        file.write("""
@kvgate.kernel("paged_attention", device="cpu", features="lse")
class Once:
    def plan(self):
        self.left = 1
    def run(self, q, k_cache, v_cache, page_table, lengths, out, lse, scale):
        if self.left:
            attention(q, k_cache, v_cache, page_table, lengths, out, lse, scale)
        self.left = 0
""")
    run = kvgate("bench", CASE, "--kernel", "mine.py:Once", "--workers", "1", "--samples", "1")
    assert run.finding["kind"] == "unwritten_output"


def test_what_query_declares_is_recorded(kvgate, mine):
    kernel = mine(query='lambda: kvgate.Needs(declaration={"padding.lengths": 64})')
    for command, *flags in [("check", *VALUES), ("bench", "--workers", "1", "--samples", "1")]:
        (record,) = kvgate(command, CASE, *flags, *kernel).records
        assert record["declaration"] == {"padding.lengths": "64"}


# It multiplies masked values by 0, in all pages or in those that have a visible key.
LEAKY = """
@kvgate.kernel("paged_attention", device="cpu", features="window")
class Leaky:
    def setup(self, reads):
        self.reads = reads
    def run(self, q, k_cache, v_cache, page_table, lengths, out, scale, window):
        page, n = k_cache.shape[1], lengths[0]
        begin = {"freed": 0, "window": (n - window) // page * page, "tail": n - window}[self.reads]
        keys = np.arange(begin, -(-n // page) * page if self.reads == "tail" else n)
        slots = page_table[0, keys // page], keys % page, 0
        k, v = (cache[slots].astype("f4") for cache in (k_cache, v_cache))
        s = np.where((keys >= n - window) & (keys < n), q[0, 0].astype("f4") @ k.T * scale, -np.inf)
        p = np.exp(s - s.max(-1, keepdims=True))
        out[0, 0] = p @ v / p.sum(-1, keepdims=True)
"""


@pytest.mark.parametrize(
    ("reads", "needs", "region"),
    [
        ("window", None, ""),
        ("tail", "page_tail", "tail of a request's last page"),
        ("freed", "freed_pages", "before the window"),
    ],
)
def test_a_leak_is_judged_by_its_region(kvgate, tmp_path, reads, needs, region):
    (tmp_path / "leaky.py").write_text("import kvgate, numpy as np\n" + LEAKY)
    words = (
        "check",
        "paged_attention/len=70,heads=2,kv_heads=1,window=20",
        "--check",
        "values,poison",
    )
    run = kvgate(*words, "--kernel", f"leaky.py,reads={reads}")
    if needs:
        assert region in run.finding["cause"]
        assert f"declare {needs}=finite" in run.stdout
        assert "vLLM" in run.stdout
        run = kvgate(*words, "--kernel", f"leaky.py,reads={reads},declare.{needs}=finite")
        assert (
            run.document["kernels"][0]["operators"]["paged_attention"]["declaration"][needs]
            == "finite"
        )
    assert run.status == 0, run.stdout


@pytest.mark.parametrize("signal", ["SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"])
def test_a_signal_from_outside_is_not_the_kernels_fault(kvgate, mine, signal):
    kernel = mine(
        "import os, signal, time\nif not os.path.exists('met'):\n    open('met', 'w').close()\n"
        "    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup it is ignored.\n"
        f"    os.kill(os.getpid(), signal.{signal})\n    time.sleep(5)"
    )
    assert [r["verdict"] for r in kvgate("check", CASE, *VALUES, *kernel).records] == ["not_run"]
    assert kvgate("check", CASE, *VALUES, *kernel, "--resume").status == 0


def test_again_repeats_a_hang(kvgate, mine):
    run = kvgate("check", CASE, *VALUES, *mine("__import__('time').sleep(2)"), "--timeout", "0.3")
    assert kvgate(*shlex.split(run.finding["again"])[1:]).finding["kind"] == "hang"


def test_an_import_that_hangs_has_a_limit(kvgate, tmp_path):
    (tmp_path / "mine.py").write_text("__import__('time').sleep(100)")
    run = kvgate("check", CASE, "--kernel", "mine.py", "--compile-timeout", "1")
    assert run.status == 3
    assert "mine.py had not loaded after 1 s" in run.stderr


def test_shrinking_leaves_the_shapes_of_a_check_behind(kvgate, mine):
    kernel = mine("scale *= 1 + (257 in lengths)")
    run = kvgate("shrink", CASE, *kernel, "--check", "edges", "--device", "cpu")
    assert "smallest: paged_attention/len=257," in run.stdout


def test_a_known_crash_excuses_nothing_else(kvgate, mine, tmp_path):
    kernel = mine("if lengths[0] == 41: __import__('os').abort()\nscale *= 1 + (lengths[0] == 51)")
    entry = {"case": "paged_attention/*", "kind": "crash", "reason": "aborts on 41 keys"}
    (tmp_path / "known.json").write_text(json.dumps({"known_failures": [entry]}))
    cases = [f"paged_attention/len={n},heads=2,kv_heads=1" for n in (41, 50, 51)]
    run = kvgate(
        "check",
        *cases,
        *kernel,
        "--known-failures",
        "known.json",
        "--jobs",
        "1",
        "--check",
        "guard,values,poison",
    )
    verdicts = [[r["verdict"] for r in run.records if r["case"] == case] for case in cases]
    assert verdicts == [["known_failure"] * 3, ["pass"] * 3, ["pass", "fail", "fail"]]


def test_a_known_stray_read_does_not_hide_a_wrong_value_in_its_case(kvgate, mine):
    stray = "__import__('ctypes').string_at(lengths.ctypes.data + lengths.nbytes, 4)\n"
    words = "check", CASE, "--check", "guard,values"
    assert kvgate(*words, *mine(stray), "--write-known-failures", "known.json").status == 0
    assert kvgate(*words, *mine(stray), "--known-failures", "known.json").status == 0
    run = kvgate(*words, *mine(stray + "scale *= 2"), "--known-failures", "known.json")
    assert run.finding["kind"] in ("wrong_value", "wrong_gain")
    other = stray.replace("lengths", "q")
    run = kvgate(*words, *mine(other), "--known-failures", "known.json")
    assert run.finding["details"]["buffer"] == "q"


@pytest.mark.parametrize("entries", ["", '{"case": "topk/*", "reason": "a ]"} // ties ]\r\n'])
def test_adopting_keeps_comments(kvgate, mine, tmp_path, entries):
    known = tmp_path / "known.json"
    known.write_text(
        f'\ufeff{{"known_failures": [\r\n// After the next driver.\r\n{entries}]}} // ]'
    )
    assert (
        kvgate("check", CASE, *VALUES, *mine("scale *= 2"), "--write-known-failures", known).status
        == 0
    )
    assert "After the next driver" in known.read_text()
    assert (
        kvgate("check", CASE, *VALUES, "--kernel", "mine.py", "--known-failures", known).status == 0
    )


def test_resume_refuses_once_an_import_or_a_flag_has_changed(kvgate, mine, tmp_path):
    (tmp_path / "library.py").write_text("FACTOR = 1")
    words = "check", CASE, *VALUES, *mine("import library\nscale *= library.FACTOR")
    assert kvgate(*words).status == 0
    assert "0 of 1 cases are left" in kvgate(*words, "--resume", "--jobs", "2").stdout
    assert "--timeout" in kvgate(*words, "--resume", "--timeout", "3").stderr
    (tmp_path / "library.py").write_text("FACTOR = 2")
    run = kvgate(*words, "--resume")
    assert run.status == 2
    assert "library.py has changed" in run.stderr


@pytest.mark.parametrize("file", ["mine.py", "library.py"])
def test_stale_bytecode_never_runs(kvgate, mine, tmp_path, monkeypatch, file):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for factor, status in [(1, 0), (2, 1)]:
        own, imported = (factor, 1) if file == "mine.py" else (1, factor)
        (tmp_path / "library.py").write_text(f"FACTOR = {imported}")
        kernel = mine(f"import library\nscale *= library.FACTOR * {own}")
        os.utime(tmp_path / file, (1e9, 1e9))
        assert kvgate("check", CASE, *VALUES, *kernel).status == status
