import json
import signal
import subprocess
import time

import pytest
from waiting import descendants, is_alive, until

CASES = [f"paged_attention/batch=8,len=512,seed={seed}" for seed in range(1, 25)]
FLAGS = ["--check", "values", "--device", "cpu"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_resumes(program, kvgate, tmp_path, how):
    out, journal = tmp_path / "results.json", tmp_path / "results.json.journal"
    process = subprocess.Popen([program, "check", *CASES, *FLAGS, "--out", out])
    until(lambda: journal.exists() and journal.read_text().count("\n") >= 3, "two results")
    workers = until(lambda: descendants(process), "a worker")
    finished = [json.loads(line)[0] for line in journal.read_text().splitlines()[1:3]]
    for record in finished:
        record.pop("sources", None)
    process.send_signal(how)
    assert process.wait() in (130, -signal.SIGKILL)
    until(lambda: not any(map(is_alive, workers)), "the workers to end", seconds=60)
    if how == signal.SIGINT:
        assert json.loads(out.read_text())["complete"] is False
    else:
        with journal.open("a") as torn:
            torn.write('[{"case": "paged_att')

    run = kvgate("check", *CASES, *FLAGS, "--resume")
    assert run.status == 0
    assert sorted(record["case"] for record in run.records) == sorted(CASES)
    assert all(record in run.records for record in finished)
    assert not journal.exists()


def test_a_hung_worker_dies_with_kvgate(program):
    process = subprocess.Popen(
        [program, "check", CASES[0], *FLAGS, "--kernel", "faults:hang"], stdout=subprocess.PIPE
    )
    time.sleep(0.5)
    workers = until(lambda: descendants(process), "a worker")
    process.kill()
    process.communicate()
    until(lambda: not any(map(is_alive, workers)), "the workers to end", seconds=60)


def test_resume_refuses_another_kernels_results_and_keeps_them(kvgate):
    first = kvgate("check", CASES[0], *FLAGS)
    second = kvgate("check", CASES[0], *FLAGS, "--kernel", "faults:none", "--resume")
    assert second.status == 2
    assert "cannot resume" in second.stderr
    assert second.document == first.document
