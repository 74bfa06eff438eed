"""The wheel in a fresh environment, and examples/cmake built against it."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KVGATE_BUILD", ROOT / "build")).absolute()
CASE = "paged_mqa_logits/len=100,heads=8"
# Nothing may lead back to the checkout.
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("KVGATE_", "PYTHONPATH"))}


def run(*words, cwd, status=0, **variables):
    env = {**CLEAN, **variables}
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    # In the build folder that is already there, nothing is compiled again.
    reuse = ["--no-build-isolation", f"--config-settings=build-dir={BUILD}"]
    run(*pip, "wheel", "--no-deps", *reuse, ROOT, cwd=home)
    venv.create(home / "env", symlinks=True)
    wheel = next(home.glob("kvgate-*-py3-none-*.whl"))
    run(*pip, "--python", home / "env/bin/python", "install", "--no-deps", wheel, cwd=home)
    return home


@pytest.fixture(scope="module")
def command(home):
    return home / "env/bin/kvgate"


@pytest.fixture(scope="module")
def prefix(home, command):
    prefix = Path(run(command, "--prefix", cwd=home).strip())
    assert prefix.is_relative_to(home)
    return prefix


@pytest.fixture(scope="module")
def example(home, prefix):
    shutil.copytree(ROOT / "examples/cmake", home / "example")
    run("cmake", "-S", "example", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=home)
    run("cmake", "--build", "built", "--parallel", "2", cwd=home)
    return home / "built"


def test_the_wheel_passes_smoke(home, command):
    run(command, "check", "smoke", "--device", "cpu", "--out", "smoke.json", cwd=home)
    assert json.loads((home / "smoke.json").read_text())["summary"]["pass"] > 0


def test_the_wheel_needs_only_what_every_linux_has(home, prefix):
    system = (
        "ld-linux",
        "libc.",
        "libm.",
        "libdl.",
        "librt.",
        "libpthread.",
        "libgcc_s",
        "libstdc",
    )
    # A device plug-in needs its vendor's runtime, and only who asks for that device opens it.
    libraries = [path for path in prefix.glob("lib/**/*.so") if path.parent.name != "devices"]
    programs = [prefix / "bin/kvgate", prefix / "bin/kvgate-worker", *libraries]
    for program in programs:
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", program, cwd=home)):
            assert name.startswith(system) or Path(path).resolve().is_relative_to(prefix), program
        for paths in re.findall(r"runpath: \[(.*)\]", run("readelf", "-d", program, cwd=home)):
            assert all(path.startswith("$ORIGIN") for path in paths.split(":")), program


def test_the_wheel_has_python_kernels_adapters_and_reports(home, command):
    # In place of an install of NumPy and the rest. Through this variable no .pth file is read.
    libraries = [sysconfig.get_path("purelib"), *(p for p in sys.path if "site-packages" in p)]
    borrowed = {"PYTHONPATH": os.pathsep.join(libraries)}
    kernel = shutil.copy(ROOT / "examples/numpy/attention.py", home)
    run(command, "check", "paged_attention/len=20", "--kernel", kernel, cwd=home, **borrowed)
    assert "usage" in run(command, "compare", "--help", cwd=home, **borrowed)
    assert "sdpa" in run(command, "list", "kernels", cwd=home)


def test_a_library_built_against_the_package_is_checked(home, command, example):
    run(command, "check", CASE, "--kernel", example / "liblogits.so", cwd=home)


def test_the_googletest_front_end(home, example):
    flags = ["--kvgate_suite=smoke", "--gtest_filter=*tokens=2*", "--gtest_output=xml:tests.xml"]
    run(example / "logits_test", *flags, cwd=home)
    tests = list(ElementTree.parse(home / "tests.xml").iter("testcase"))
    assert tests
    assert all("tokens=2" in test.get("name") for test in tests)
    assert {test.get("result") for test in tests} == {"completed"}


def test_a_finding_fails_both_front_ends(home, example):
    (home / "blank.py").write_text(
        "import kvgate\n"
        "@kvgate.kernel('paged_mqa_logits', device='cpu')\n"
        "def blank(logits): logits[:] = 0\n"
    )
    flags = [f"--kvgate_suite={CASE}", f"--kvgate_kernel=blank.py,python={sys.executable}"]
    assert "again: kvgate check" in run(example / "logits_test", *flags, cwd=home, status=1)
    assert "ERROR OCCURRED" in run(example / "logits_benchmark", *flags, cwd=home, status=1)


def test_the_google_benchmark_front_end(home, example):
    axes = {"len": [100, 200], "heads": 8}
    group = {"name": "row", "operator": "paged_mqa_logits", "axes": axes}
    (home / "two.json").write_text(json.dumps({"groups": [group]}))
    flags = ["--kvgate_suite=two.json", "--benchmark_filter=len=100", "--benchmark_out=times.json"]
    run(example / "logits_benchmark", *flags, cwd=home)
    (row,) = json.loads((home / "times.json").read_text())["benchmarks"]
    assert row["name"].startswith(f"row/{CASE}")
    assert row["real_time"] > 0
    assert row["floor_us"] > 0


def test_kvgates_own_kernels_ship_through_both_front_ends(home, prefix):
    flags = [f"--kvgate_suite={CASE}", "--kvgate_device=cpu"]
    assert "[  PASSED  ] 1 test" in run(prefix / "bin/kvgate-gtest", *flags, cwd=home)
    assert "floor_us=" in run(prefix / "bin/kvgate-benchmark", *flags, cwd=home)
