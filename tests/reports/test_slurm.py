"""Fleet runs on a real Slurm of three nodes, all on this machine."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import jsonschema
import pytest
from waiting import until

ROOT = Path(__file__).parents[2]
CASES = [f"paged_attention/len={length},heads=2,kv_heads=1,dim=64" for length in range(1, 19)]
# On its first try, shard 2 finishes two cases and then waits to be killed.
KERNEL = f"""
import os, pathlib, runpy, time, kvgate
from kvgate.definition import definitions
right = runpy.run_path({str(ROOT / "examples/numpy/attention.py")!r})["attention"]
definitions.clear()
seen = set()

@kvgate.kernel("paged_attention", device="cpu", features="lse")
def attention(q, k_cache, v_cache, page_table, lengths, out, lse, scale):
    seen.add(int(lengths[0]))
    with open("calls", "a") as calls:
        print(os.environ["SLURMD_NODENAME"], file=calls)
    if os.environ["SLURM_ARRAY_TASK_ID"] == "2" and len(seen) > 2 and not os.path.exists("midway"):
        pathlib.Path("midway").write_text(os.environ["SLURM_ARRAY_JOB_ID"] + "_2")
        time.sleep(15)
    right(q, k_cache, v_cache, page_table, lengths, out, lse, scale)
"""


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@pytest.fixture(scope="module", autouse=True)
def cluster():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        configuration = Path(folder) / "slurm.conf"
        patch.setenv("SLURM_CONF", str(configuration))
        daemons = subprocess.Popen([Path(__file__).with_name("slurm-cluster.sh"), folder, "3"])

        def ready():
            assert daemons.poll() is None, "Slurm did not start; ci/test installs it"
            started = (Path(folder) / "slurmctld.pid").exists()
            return started and output_of("sinfo", "-Nho", "%T").split() == ["idle"] * 3

        try:
            until(ready, "three idle nodes")
            yield
        finally:
            daemons.terminate()
            daemons.wait()


def test_with_a_job_killed_midway_every_case_is_recorded_once(report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(KERNEL)
    folder, midway = Path("it's 100% $ours"), Path("midway")
    check = ["check", *CASES, "--kernel=./mine.py", "--device=cpu", "--check=values", "--jobs=1"]
    submit = ["kvgate", "fleet", "submit", folder, "--shards=3", "--wait=90", "--", *check]
    with subprocess.Popen(submit, stdout=subprocess.PIPE, text=True) as first:
        until(lambda: first.poll() or (midway.exists() and midway.read_text()), "shard 2")
        subprocess.run(["scancel", "--full", "--signal=KILL", midway.read_text()], check=True)
        assert "lost  shard 2" in first.communicate()[0]
    assert first.returncode == 3
    assert not json.loads((folder / "results.json").read_text())["complete"]

    assert report("fleet", "retry", folder, "--wait=90").status == 0
    merged = json.loads((folder / "results.json").read_text())
    jsonschema.validate(merged, json.loads((ROOT / "schemas/results.schema.json").read_text()))
    assert sorted(record["case"] for record in merged["results"]) == sorted(CASES)
    assert (merged["complete"], merged["summary"]["pass"]) == (True, len(CASES))
    assert "resuming" in (folder / "logs/2.log").read_text()
    assert set(Path("calls").read_text().split()) == {"node1", "node2", "node3"}


def test_silent_and_unknown_nodes_are_listed_and_one_is_run_again_alone(report, plugin, tmp_path):
    def set_node2(*state):
        subprocess.run(["scontrol", "update", "nodename=node2", *state], check=True)

    set_node2("state=drain", "reason=test")
    options = "--", f"--device={plugin}:0", "--soak=1", "--level=health"
    done = report("fleet", "submit", tmp_path, "--nodes=node[2,9]", "--wait=1", *options)
    assert done.status == 3
    assert "silent: still PENDING" in done.out
    assert "refused" in done.out

    set_node2("state=resume")
    done = report("fleet", "retry", tmp_path, "node2", "--wait=90")
    assert "1 card on 1 node: 0 to return, 1 lost node" in done.out
    assert "node9" in (tmp_path / "fleet.html").read_text()


def test_a_busy_scheduler_and_a_named_cluster_do_not_end_the_wait(report, tmp_path, monkeypatch):
    """The commands are the real ones behind scripts, since a second cluster needs a database."""
    scripts = {
        "sbatch": 'echo "$(REAL "$@");far"',
        "squeue": 'echo "$*" >>asked; [[ $(wc -l <asked) != [23] ]] || exit 1\n'
        'echo "CLUSTER: far"\n'
        'REAL $(printf "%s\\n" "$@" | grep -v -e clusters -e format) -o "%i %T"',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script.replace('REAL', shutil.which(name))}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SQUEUE_PARTITION", "all")
    subprocess.run(
        ["scontrol", "create", "partition=unseen", "nodes=node1", "hidden=yes"], check=True
    )
    check = "check", CASES[0], "--device=cpu", "--check=values"
    done = report("fleet", "submit", "run", "--shards=1", "--sbatch=-p unseen", "--", *check)
    assert (done.status, "will ask again" in done.err) == (0, True), done.out
    assert {"--all", "--clusters=far"} <= set(Path("asked").read_text().splitlines()[-1].split())
