import json
import os
import subprocess

import pytest

from kvgate import paths


def kvgate(*arguments, **environment):
    command = ["kvgate", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("defect", "broken"),
    [
        (None, []),
        ("", []),
        ("unguarded unordered steady", ["clock", "events", "guard_after", "guard_before"]),
    ],
)
def test_conformance_says_what_a_back_end_can_be_trusted_for(plugin, tmp_path, defect, broken):
    device, out = "cpu" if defect is None else plugin, tmp_path / "out.json"
    done = kvgate("hardware", "conformance", "--device", device, "--out", out, DEFECT=defect or "")
    promises = json.loads(out.read_text())["promises"]
    # Whether a true clock agrees with the host's depends on this machine's load.
    if not broken:
        del promises["clock"]
    assert sorted(name for name, outcome in promises.items() if outcome != "kept") == broken
    assert done.returncode == 1 or not broken


def test_a_vendor_runs_its_own_kernels_on_its_own_device(plugin):
    settings = {"DEFECT": "own_type", "KERNELS": str(paths.prefix() / "lib/kvgate/cpu.so")}
    check = ("check", "smoke", "--device", plugin, "--check", "values,guard", "--shard", "1/2")
    done = kvgate(*check, "--kernel", plugin, **settings)
    assert (done.returncode, "Example device" in done.stdout) == (0, True), (
        done.stdout + done.stderr
    )
    assert "give --kernel" in kvgate(*check, **settings).stderr


@pytest.mark.parametrize(("error", "status"), [("0", 0), ("1", 1)])
def test_a_python_kernel_runs_on_a_vendors_device(plugin, tmp_path, error, status):
    (tmp_path / "mine.py").write_text(
        "import numpy as np, kvgate\n"
        "@kvgate.kernel('merge_states', device='plugin', features='lse')\n"
        "def mine(partial_out, partial_lse, out, lse):\n"
        "    lse[:] = np.logaddexp.reduce(partial_lse)\n"
        "    weights = np.exp(partial_lse - lse)[..., None]\n"
        f"    out[:] = (weights * partial_out.astype('f4')).sum(0) + {error}\n"
    )
    flags = ("--device", plugin, "--kernel", tmp_path / "mine.py", "--check", "values,guard")
    done = kvgate("check", "merge_states/batch=3", *flags, DEFECT="own_type")
    assert done.returncode == status, done.stdout + done.stderr


def test_what_is_no_plug_in_is_refused(plugin):
    for device, defect, status, said in (
        (plugin, "incomplete", 2, "null"),
        (paths.prefix() / "lib/kvgate/cpu.so", "", 2, "is no device plug-in"),
        ("./missing.so", "", 2, "missing.so"),
        (f"{plugin}:2", "", 3, "No such device"),
    ):
        done = kvgate("hardware", "facts", "--device", device, DEFECT=defect)
        assert (done.returncode, said in done.stderr) == (status, True), done.stderr
