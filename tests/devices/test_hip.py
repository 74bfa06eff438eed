"""The hip device with no GPU, and ROCm's way of reporting a fault on a plug-in that mimics it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KVGATE_BUILD", ROOT / "build")).resolve()
CASE = "paged_attention/batch=2,len=300:64,heads=4,kv_heads=2,dim=64"

# As ROCm 2 and later, and ROCm 1, print it.
FAULT = "Memory access fault by GPU node-1 (Agent handle: 0x55c17fc9c660) on address %p"
OLD_FAULT = "Memory access fault by GPU node-2 on address %p(may not be exact address)"
NOT_PRESENT = ". Reason: Page not present or supervisor privilege.\n"

GLUE = """
#include "harness/devices/hip/fault_message.cpp"
extern "C" void watch_like_hip(kvgate_fault_handler handler, void* context) {
  kvgate::hip::watch_fault_messages(handler, context);
}
"""


@pytest.fixture(scope="module")
def like_rocm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("like_rocm")
    flags = ["-fPIC", f"-I{ROOT}", f"-I{ROOT}/include", f"-I{ROOT}/examples/device"]
    source = Path(__file__).with_name("like_rocm.c")
    subprocess.run(["cc", *flags, "-c", source], cwd=folder, check=True)
    link = ["c++", "-std=c++20", *flags, "-shared", "like_rocm.o", "-xc++", "-", "-o", "device.so"]
    subprocess.run(link, input=GLUE, text=True, cwd=folder, check=True)
    return folder / "device.so"


@pytest.fixture
def kvgate(tmp_path):
    def run(*words, **environment):
        out = tmp_path / "out.json"
        done = subprocess.run(
            [BUILD / "bin/kvgate", *words, "--out", out],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done, json.loads(out.read_text()) if out.exists() else {}

    return run


@pytest.fixture
def overread(kvgate, like_rocm):
    words = ("check", CASE, "--kernel", "faults:table_overread", "--check", "guard")
    return lambda message: kvgate(*words, "--device", like_rocm, MESSAGE=message)


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine may have an AMD GPU")
@pytest.mark.parametrize("device", ["hip", "hip:1"])
def test_hip_without_a_gpu_cannot_run_and_says_why(kvgate, device):
    done, _ = kvgate("hardware", "conformance", "--device", device)
    built = (BUILD / "lib/kvgate/devices/hip.so").exists()
    assert done.returncode == 3
    assert ("no HIP GPU can be used" if built else "built without HIP") in done.stderr


@pytest.mark.parametrize("device", ["hip:", "hip:-1", "hip:x", "hips"])
def test_a_misspelt_hip_device_is_bad_input(kvgate, device):
    done, _ = kvgate("check", CASE, "--device", device)
    assert (done.returncode, "hip" in done.stderr) == (2, True)


@pytest.mark.parametrize("message", [FAULT + NOT_PRESENT, OLD_FAULT + NOT_PRESENT])
def test_a_fault_that_aborts_is_traced_to_its_buffer(overread, message):
    done, results = overread(message)
    finding = results["findings"][0]["finding"]
    assert (done.returncode, finding["kind"]) == (1, "out_of_bounds_read")
    assert "page_table" in finding["message"]
    assert "Memory access fault by GPU" in done.stderr


def test_another_abort_stays_a_crash(overread):
    _, results = overread("The queue at %p has an invalid packet.\n")
    assert results["findings"][0]["finding"]["kind"] == "crash"


def test_such_faults_keep_the_guard_promises(kvgate, like_rocm):
    _, results = kvgate(
        "hardware", "conformance", "--device", like_rocm, MESSAGE=FAULT + NOT_PRESENT
    )
    guards = ("guard_after", "guard_before", "read_only", "revoked")
    assert [results["promises"][name] for name in guards] == ["kept"] * 4


@pytest.mark.parametrize(("first", "platform"), [({}, "mock"), ({"FIRST_RELEASE": "1"}, None)])
def test_a_plug_in_gets_only_as_much_of_the_interface_as_it_has(kvgate, like_rocm, first, platform):
    done, results = kvgate("check", CASE, "--device", like_rocm, MESSAGE="", **first)
    assert done.returncode == 0, done.stdout + done.stderr
    assert results["environment"]["device"].get("platform") == platform
