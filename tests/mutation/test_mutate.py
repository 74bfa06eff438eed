"""The changes that `kvgate mutate` makes, and the fates that it gives them."""

import ast
import json
from pathlib import Path

import pytest

from kvgate.mutate import command
from kvgate.mutate.mutants import mutants_of

ROOT = Path(__file__).parents[2]


def mutated(name, text):
    return {(each.kind, each.applied_to(text)) for each in mutants_of(Path(name), text)}


@pytest.mark.parametrize(
    ("name", "text", "kind", "changed"),
    [
        ("k.cu", "if (i < n) f();", "comparison", "if (i <= n) f();"),
        ("k.cu", "a(); __syncthreads();", "barrier", "a(); ;"),
        ("k.cu", "int64_t at;", "cast", "int32_t at;"),
        ("k.cu", "f(k_stride, v_stride)", "stride", "f(k_stride, k_stride)"),
        ("k.py", "load(p, mask=m[:, None], other=0.0)", "mask", "load(p)"),
        ("k.py", "n = 16", "constant", "n = 15"),
    ],
)
def test_each_kind_of_change(name, text, kind, changed):
    assert (kind, changed) in mutated(name, text)


def test_comments_strings_and_templates_stay():
    assert not mutated(
        "k.cpp", '#if A > 1\nstd::vector<float*> a("1 < 2"); // 1 + 2\n/* 3 */ 1e-3f'
    )
    assert not mutated("k.py", '"""a < 1\nb + 2"""\nf(\'1 + 1\')  # 2 > 1\n')


def test_every_mutant_of_the_triton_example_is_python_and_differs():
    text = (ROOT / "examples/triton/attention.py").read_text()
    sources = [source for _, source in mutated("k.py", text)]
    assert len(sources) > 50
    for source in sources:
        assert source != text
        ast.parse(source)


@pytest.fixture
def mutate(tmp_path, monkeypatch):
    """On a kernel in C whose few numbers stand in a header."""
    source = (ROOT / "tests/checks/two_paths.c").read_text().replace("2 * batch", "BYTES * batch")
    (tmp_path / "k.c").write_text('#include "sizes.h"\n' + source)
    (tmp_path / "sizes.h").write_text("enum { BYTES = 2, UNUSED = 0 };\n")
    case = {"case": "paged_attention/len=0,heads=1,kv_heads=1,dim=8", "checks": ["guard", "values"]}
    (tmp_path / "suite.json").write_text(json.dumps({"groups": [case]}))
    monkeypatch.chdir(tmp_path)
    build = f"--build=cc -shared -fPIC -I{ROOT}/include k.c -o k.so"
    flags = "--source=sizes.h", build, "--device=cpu", "--filter=*len=0,*", "--explore=1"
    return lambda *more: command.main(["suite.json", "--kernel=k.so:right", *flags, *more])


def test_fates_and_that_the_source_is_left_alone(mutate, tmp_path):
    assert mutate("--out=out.json") == 0
    records = json.loads((tmp_path / "out.json").read_text())["mutants"]
    fates = {(each["old"], each["new"]): each["fate"] for each in records}
    assert fates == {("2", "1"): "caught", ("2", "3"): "caught", ("0", "1"): "identical"}
    assert (tmp_path / "sizes.h").read_text() == "enum { BYTES = 2, UNUSED = 0 };\n"
    assert not (tmp_path / "k.so").exists()


def test_a_kernel_that_is_wrong_already_gets_no_score(mutate, tmp_path, capsys):
    (tmp_path / "sizes.h").write_text("enum { BYTES = 1 };\n")
    assert mutate() == 3
    assert "the kernel as it is does not pass" in capsys.readouterr().err


def test_a_resumed_run_keeps_its_fates_unless_the_source_changed(mutate, tmp_path, capsys):
    def records():
        return json.loads((tmp_path / "out.json").read_text())["mutants"]

    assert mutate("--out=out.json", "--resume", "--mutants=1") == 0
    [first] = records()
    capsys.readouterr()
    assert mutate("--out=out.json", "--resume") == 0
    assert [line[:3] for line in capsys.readouterr().err.splitlines()] == ["2/3", "3/3"]
    assert records()[0] == first
    assert len({(each["start"], each["new"]) for each in records()}) == 3

    (tmp_path / "sizes.h").write_text("enum { BYTES = 2 };\n")
    assert mutate("--out=out.json", "--resume") == 2
    assert "other sources" in capsys.readouterr().err
    assert len(records()) == 3
