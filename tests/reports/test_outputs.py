"""No output replaces an input or another output, and bad usage touches no file."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from generated import case_ids, document, save, timed
from nodes import node


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "command",
    [
        "compare a.json a.json --markdown ./a.json",
        "compare a.json a.json --junit link.json",
        "compare a.json a.json --markdown out --junit out",
        "compare a.json a.json --markdown out --junit runs",
        "compare a.json a.json --markdown out --junit a.json/x",
        "compare a.json runs --markdown runs/b.json",
        "compare a.json missing.json --markdown notes.md",
        "export a.json --format csv --out a.json",
        "export runs --format bencher --out runs/new.json",
        "history summary runs --markdown runs/b.json",
        "history summary runs --json runs/summary.json",
        "history summary runs --markdown notes.md --slack notes.md",
        "history summary runs --markdown notes.md --repository ftp://x",
        "history acknowledge runs 2026-01-01 --reason x --acknowledged runs/b.json",
        "dashboard runs --out a.json",
        "dashboard missing --out site",
        "qualify judge node --out node",
        "qualify judge missing.json --out node",
        "qualify judge node --out a.json",
        "qualify --device gpu --out node",
        "qualify --device cpu --profile node/report.json --out node",
        "qualify profile node --out node/report.json",
        "fleet node --out a.json",
        "fleet node",
        "fleet submit run --nodes a --image x",
        "fleet submit run --nodes a --kubernetes --image x --claim y --kubeconfig notes.md",
    ],
)
def test_it_is_refused_and_nothing_changes(report, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("a.json", "runs/b.json"):
        save(Path(name), document([timed(case_ids(1)[0], [100])]))
    save(Path("node/report.json"), node(np.random.default_rng(0)))
    save(Path("node/fleet.json"), node(np.random.default_rng(1)))
    Path("link.json").symlink_to("a.json")
    Path("notes.md").write_text("mine")
    before = contents()
    done = report(*command.split())
    assert (done.status, contents() == before) == (2, True), done.err


@pytest.mark.parametrize("out", [".", "device.so", "device.so/soak.json"])
def test_a_soak_is_refused_before_it_starts(plugin, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    shutil.copy(plugin, "device.so")
    before = contents()
    command = ["kvgate", "hardware", "soak", "--device=./device.so", "--seconds=600", "--out", out]
    assert (subprocess.run(command, timeout=60).returncode, contents()) == (2, before)
