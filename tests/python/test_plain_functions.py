"""Functions that know no kvgate: their interfaces, kvgate.toml and `kvgate init`."""

import json
import tomllib
from collections import Counter
from pathlib import Path

import plain_functions
import pytest

from kvgate.callbacks import Misuse
from kvgate.interfaces import plain
from kvgate.interfaces.flashinfer_bench import read_definition
from kvgate.interfaces.known import INTERFACES

HERE = Path(__file__).parent
FILE = HERE / "plain_functions.py"
SMALL = "batch=3,len=40:0:17"
CASES = {
    "vllm": "paged_attention/kv_heads=2,tokens=2:1:3,window=39",
    "sglang": "paged_attention/kv_heads=2,page=1,table=csr",
    "flash_attn": "paged_attention/kv_heads=2,tokens=2",
    "kernelbench": "paged_attention/kv_heads=2",
    "flashmla": "mla_decode/tokens=2",
    "flashinfer_bench_mla": "mla_decode/page=1,table=csr",
    "flashinfer_bench_dsa": "sparse_mla_decode/k=32,holes=on",
}
# A worker takes seconds to import PyTorch, so this one has them all, and picks one by the heads.
ALL_IN_ONE = f"""
import plain_functions
from kvgate.interfaces import plain

for name in {list(CASES)}:
    plain.define(getattr(plain_functions, name), name, {{}})
kinds = [one for one in definitions if one.device == "cpu"]
kernels = [one.target() for one in kinds]
definitions.clear()

class Any:
    def query(self, call, q):
        self.number = q.shape[2] // 2 - 1
        kvgate.require(call.features <= set(kinds[self.number].features), "not its feature")
        own = kernels[self.number].query(call).declaration
        return kvgate.Needs(declaration=kinds[self.number].declaration | own)
    def plan(self, call):
        kernels[self.number].plan(call)
    def run(self, call, **given):
        kernels[self.number].run(call, **given)

for operator in {{one.operator for one in kinds}}:
    features = {{name for one in kinds if one.operator == operator for name in one.features}}
    kvgate.kernel(operator, device="cpu", arrays="torch", features=features)(Any)
"""


@pytest.mark.parametrize("name", INTERFACES)
def test_a_signature_tells_its_interface(name):
    assert plain.choose(getattr(plain_functions, name), "").interface.name == name


@pytest.mark.parametrize(
    ("function", "like", "words"),
    [
        ("misspelt", "", r"nearest is vllm: it passes no seq_lenz \(but seq_lens\)"),
        ("sglang", "flash_attn", "does not fit flash_attn: it passes no k_buffer"),
        ("sglang", "vlm", "no interface 'vlm', only vllm"),
        (
            "Tuned",
            "",
            "constructor fits no interface. The nearest is kernelbench: it passes no warps",
        ),
    ],
)
def test_one_that_does_not_fit_gets_the_differences(function, like, words):
    with pytest.raises(Misuse, match=words):
        plain.choose(getattr(plain_functions, function), like)


def test_each_interface_gives_the_right_answer(run_kvgate, kernel_file, environment):
    environment["PYTHONPATH"] += f":{HERE}"
    cases = [f"{case},{SMALL},heads={2 * n}" for n, case in enumerate(CASES.values(), 1)]
    flags = "--kernel", kernel_file(ALL_IN_ONE), "--check=guard,values,huge", "--jobs=1"
    done = run_kvgate("check", *cases, *flags, "--device=cpu", out=True)
    assert done.status == 0, done.stdout + done.stderr
    passed = Counter(record["check"] for record in done.records if record["verdict"] == "pass")
    assert passed == dict.fromkeys(("guard", "values", "huge"), len(CASES))


def test_a_function_of_a_module(run_kvgate, environment):
    environment["PYTHONPATH"] += f":{HERE}"
    case = f"paged_attention/{SMALL},heads=4,kv_heads=2,table=csr"
    flags = "--kernel=plain_functions:flashinfer", "--device=cpu", "--check=guard,values,huge"
    done = run_kvgate("check", case, *flags, out=True)
    assert (done.status, done.verdicts) == (0, {"pass"}), done.stdout + done.stderr


def test_a_decorated_kernel_calls_like_an_interface(run_kvgate, kernel_file, environment):
    environment["PYTHONPATH"] += f":{HERE}"
    source = """
    import plain_functions

    features = "multi_token softcap strided_q"

    @cpu(arrays="torch", features=features, declaration={"kv_pools": "stacked"})
    def mine(call):
        return kvgate.call_like("vllm", plain_functions.vllm, call, window=40)
    """
    # The last is longer than that window.
    outcomes = {
        "len=40": "pass",
        "len=40,softcap=30": "unsupported",
        "len=40,tokens=2,views=gapped": "unsupported",
        "len=64": "fail",
    }
    cases = [f"paged_attention/batch=2,{axes},seed={n}" for n, axes in enumerate(outcomes, 1)]
    flags = "--kernel", kernel_file(source), "--check=values", "--jobs=1", "--once"
    done = run_kvgate("check", *cases, *flags, out=True)
    records = sorted(done.records, key=lambda record: record["case"].rpartition("seed=")[2])
    assert [record["verdict"] for record in records] == [*outcomes.values()], done.stdout


def test_a_definition_fixes_the_sizes(tmp_path):
    sizes = {"num_qo_heads": 32, "num_kv_heads": 8, "head_dim": 128, "page_size": 1}
    axes = {name: {"type": "const", "value": value} for name, value in sizes.items()}
    path = tmp_path / "definition.json"
    path.write_text(json.dumps({"op_type": "gqa_paged", "axes": axes, "inputs": {"k_cache": {}}}))
    assert read_definition(path)[1]["only.kv_heads"] == "8"
    axes |= {"head_dim_ckv": {"value": 512}, "head_dim_kpe": {"value": 64}, "topk": {"value": 2048}}
    path.write_text(json.dumps({"axes": axes, "inputs": {"ckv_cache": {}, "sparse_indices": {}}}))
    name, only = read_definition(path)
    assert (name, only["only.k"], only["only.rope"]) == ("flashinfer_bench_dsa", "2048", "64")
    path.write_text(json.dumps({"op_type": "gemm", "axes": {}, "inputs": {"A": {}}}))
    with pytest.raises(Misuse, match="not a definition of paged GQA decode"):
        read_definition(path)


def test_init_declares_conventions_and_hides_no_bug(run_kvgate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run_kvgate("init", "--kernel", f"{FILE}:narrow", "--device", "cpu")
    assert done.status == 1, done.stdout + done.stderr
    assert tomllib.loads(Path("kvgate.toml").read_text()) == {
        "kernel": f"{FILE}:narrow",
        "like": "flashinfer_bench",
        "only": {"dim": [64, 80, 128, 256]},
        "declaration": {"lse_base": "e"},
    }
    (reported,) = done.stdout.split("NOT written away")[1:]
    assert "dim=64" in reported

    case = "paged_attention/len=9,page=1,table=csr,dim="
    cases = (f"{case}{dim}" for dim in (128, 512))
    done = run_kvgate("check", *cases, "--check=values", "--device=cpu", "--jobs=1", out=True)
    assert sorted(r["verdict"] for r in done.records) == ["pass", "unsupported"]
    assert run_kvgate("init", "--kernel", f"{FILE}:narrow").status == 2


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (
            "kvgate.toml",
            'kernel = "cpu"\nfeature = []',
            "unknown key 'feature'; did you mean features",
        ),
        ("kvgate.toml", 'kernel = "cpu"\nonly = 3', "only must be a table"),
        ("kvgate.toml", 'like = "vllm"', "kernel is missing"),
        ("kvgate.toml", "kernel = cpu", "kvgate.toml: Invalid value (at line 1"),
        ("kvgate.toml", 'kernel = "cpu"\ndeclaration.lse_bass = 2', "lse_base"),
        ("kvgate.toml", 'kernel = "cpu"\nonly.dims = [64]', "has no such axis"),
        ("pyproject.toml", '[tool.kvgate]\nkernal = "cpu"', "pyproject.toml: unknown key 'kernal'"),
    ],
)
def test_a_bad_project_file_is_refused(run_kvgate, tmp_path, monkeypatch, name, text, words):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text(text)
    done = run_kvgate("check", "paged_attention/len=9", "--device=cpu")
    assert (done.status, words in done.stderr) == (2, True), done.stdout + done.stderr


def test_a_project_file_as_windows_saves_it(run_kvgate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (
        '\ufeff\r\nkernel = "faults:scale_off"\r\ndevice = "cpu"\r\ndeclaration.padding.q = 16\r\n'
    )
    Path("kvgate.toml").write_bytes(text.encode())
    assert run_kvgate("check", "mla_decode/len=300", "--check=values").status == 1
    assert run_kvgate("check", "mla_decode/len=300", "--kernel=cpu", "--check=values").status == 0
