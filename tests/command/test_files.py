"""Nothing of the user's is lost, no earlier pass is left standing, and nothing is left running."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from waiting import is_alive, until

SUITE = '{"groups": [{"case": "merge_states/batch=2", "checks": ["values"]}]}'
KERNEL = """import kvgate, os, subprocess, time
@kvgate.kernel("merge_states", device="cpu")
def mine():
    child = subprocess.Popen(["sleep", "60"], start_new_session=True)
    open("started", "w").write(str(child.pid))
    os.rename("started", "pid")
    {}
"""


@pytest.fixture
def command(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KVGATE_PYTHON", sys.executable)
    Path("suite.json").write_text(SUITE)

    def run(words, wait=True):
        line = [program, *words.split(), *["--device", "cpu"] * (not words.startswith("dump"))]
        return (
            subprocess.run(line, capture_output=True, text=True, timeout=60)
            if wait
            else subprocess.Popen(line)
        )

    return run


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "check suite.json --out suite.json",
        "check suite.json --out link.json",
        "check outer.json --junit suite.json",
        "check suite.json --known-failures known.json --out ./known.json",
        "check suite.json --write-known-failures known.json --junit known.json",
        "check suite.json --out old.json --junit ./old.json",
        "check suite.json --out old.json --junit old.json.journal",
        "check suite.json --out old.json --filter typo",
        "check suite.json --out old.json --kernel cpu,typo=1",
        "check suite.json --write-known-failures new.json --check typo",
        "bench suite.json --out suite.json",
        "faults suite.json --out suite.json",
        "check step.safetensors --out step.safetensors",
        "replay step.safetensors --bench-out step.safetensors",
    ],
)
def test_bad_usage_touches_no_file(command, words):
    Path("outer.json").write_text('{"include": "./suite.json"}')
    Path("known.json").write_text('{"known_failures": []}')
    Path("link.json").symlink_to("suite.json")
    assert command("check suite.json --out old.json").returncode == 0
    assert command("dump merge_states/batch=2 --out step.safetensors").returncode == 0
    before = files()
    assert command(words).returncode == 2
    assert files() == before


def test_a_kernel_that_cannot_be_loaded_replaces_an_earlier_pass(command):
    assert command("check suite.json --out r.json --junit r.xml").returncode == 0
    Path("mine.py").write_text("import no_such_module")
    assert command("check suite.json --out r.json --junit r.xml --kernel mine.py").returncode == 2
    document = json.loads(Path("r.json").read_text())
    assert (document["complete"], document["results"]) == (False, [])
    assert "no_such_module" in document["error"]
    assert 'errors="1"' in Path("r.xml").read_text()


def test_a_killed_run_leaves_no_pass_no_process_and_a_journal_that_is_kept(command):
    assert command("check suite.json --out r.json").returncode == 0
    Path("mine.py").write_text(KERNEL.format("time.sleep(30)"))
    run = command(
        "check suite.json --out r.json --kernel cpu --kernel mine.py --jobs 1", wait=False
    )
    until(Path("pid").exists, "the kernel to start")
    run.send_signal(signal.SIGKILL)
    run.wait()
    assert not json.loads(Path("r.json").read_text())["complete"]
    until(lambda: not is_alive(int(Path("pid").read_text())), "its child to end", seconds=20)

    assert "r.json.journal.1" in command("check suite.json --out r.json").stderr
    assert '"verdict":"pass"' in Path("r.json.journal.1").read_text()


@pytest.mark.parametrize("ending", ["pass", "os.abort()"])
def test_a_detached_child_ends_with_the_run(command, ending):
    Path("mine.py").write_text(KERNEL.format(ending))
    command("check suite.json --kernel mine.py")
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


@pytest.mark.parametrize(("kernel", "status"), [("cpu", 3), ("faults:table_overread", 1)])
def test_a_full_disk_keeps_the_summary(command, kernel, status):
    done = command(
        f"check paged_attention/batch=2,len=300:64 --check guard --kernel {kernel} --out /dev/full"
    )
    assert done.returncode == status
    assert "checks: " in done.stdout
    assert "No space left" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_suite_reads_in_the_encodings_that_windows_saves(command, encoding):
    Path("suite.json").write_text("\ufeff" * (encoding == "utf-16-be") + SUITE, encoding=encoding)
    assert command("check suite.json").returncode == 0
