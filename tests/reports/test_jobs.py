"""The ready-made CI jobs, on a small repository whose package has a Python kernel."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from web_server import serving

from kvgate import paths

ROOT = Path(__file__).parents[2]
JOBS = ROOT / "ci/jobs"
CASE = "paged_attention/len=9,heads=2,kv_heads=1,dim=64"
KERNEL = f"""
import runpy, kvgate, package
from kvgate.definition import definitions
right = runpy.run_path({str(ROOT / "examples/numpy/attention.py")!r})["attention"]
definitions.clear()

@kvgate.kernel("paged_attention", device="cpu", features="lse")
def attention(q, k_cache, v_cache, page_table, lengths, out, lse, scale):
    right(q, k_cache, v_cache, page_table, lengths, out, lse, scale * package.GAIN)
"""
# The verdicts must not depend on this machine's load, so this `kvgate` replaces each time that
# `bench` measured with the one that the checkout's package states.
STEADY_KVGATE = f"""#!{sys.executable}
import json, os, pathlib, runpy, subprocess, sys
from kvgate import cli, paths

os.environ["KVGATE_PYTHON"] = sys.executable
if sys.argv[1] == "compare":
    from kvgate_reports import harness
    harness.COMMAND = (sys.argv[0],)
if sys.argv[1] != "bench":
    sys.exit(cli.main())
status = subprocess.run([paths.command(), *sys.argv[1:]]).returncode
out = pathlib.Path(sys.argv[-1].removeprefix("--out="))
document = json.loads(out.read_text())
for kernel, record in zip(document["kernels"], document["results"]):
    time = runpy.run_path(str(pathlib.Path(kernel["given"]).with_name("package.py")))["TIME"]
    record["timing"] |= {{"median_us": time, "samples": [[time]] * 5}}
out.write_text(json.dumps(document))
sys.exit(status)
"""


class Repository:
    def __init__(self, folder):
        self.folder, self.out = folder / "a repo", folder / "a repo/kvgate-out"
        self.remote = folder / "remote.git"
        self.folder.mkdir()
        (folder / "kvgate").write_text(STEADY_KVGATE)
        (folder / "kvgate").chmod(0o755)
        self.environment = os.environ | {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "KVGATE_KERNEL": "kernel.py",
            "KVGATE_BUILD_COMMAND": "cp source.txt package.py",
            "KVGATE_DEVICE": "cpu",
            "KVGATE_WORKERS": "1",
            "KVGATE_CHECK_SUITE": CASE,
            "KVGATE_CHECK_OPTIONS": "--check values",
            "KVGATE_BENCH_SUITE": CASE,
            "KVGATE_BENCH_OPTIONS": "--samples 1",
        }
        self.git("init")
        self.git("init", "--bare", self.remote)
        self.git("remote", "add", "origin", self.remote)
        (self.folder / "kernel.py").write_text(KERNEL)

    def use_compiled_kernel(self):
        """Its workers start much sooner."""
        library = shlex.quote(str(paths.prefix() / "lib/kvgate/cpu.so"))
        self.environment["KVGATE_BUILD_COMMAND"] += f" && ln -sf {library} kernel.so"
        self.environment["KVGATE_KERNEL"] = "kernel.so"

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@invalid", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def commit(self, gain=1, time=100):
        (self.folder / "source.txt").write_text(f"GAIN, TIME = {gain}, {time}")
        self.git("add", "kernel.py", "source.txt", *self.folder.glob("*.json"))
        self.git("commit", "--allow-empty", "-m", "A change")
        return self.git("rev-parse", "HEAD")

    def run(self, *command, **more):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | more,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(done.stdout)
        assert len(self.git("worktree", "list").splitlines()) == 1
        return done

    @property
    def summary(self):
        return (self.out / "summary.md").read_text()


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.mark.parametrize(
    ("change", "status", "said"),
    [({}, 0, "passed: 1 same"), ({"time": 110}, 1, "slower (again)"), ({"gain": 2}, 1, "new fail")],
)
def test_the_action_on_a_pull_request(repository, tmp_path, change, status, said):
    if "gain" not in change:
        repository.use_compiled_kernel()
    repository.commit()
    repository.commit(**change)
    action = yaml.safe_load((JOBS / "action.yml").read_text())
    done = repository.run(
        *("bash", "-eo", "pipefail", "-c", action["runs"]["steps"][-1]["run"]),
        JOB="pull-request",
        BASE=action["inputs"]["base"]["default"],
        GITHUB_ACTION_PATH=str(JOBS),
        GITHUB_STEP_SUMMARY=str(tmp_path / "step.md"),
    )
    assert done.returncode == status
    assert said in (tmp_path / "step.md").read_text()
    assert (repository.out / "check.xml").exists()


@pytest.mark.parametrize("result", ["success", "failure", "cancelled", "skipped"])
def test_the_required_check_passes_only_if_the_kernel_was_tested(result):
    gate = yaml.safe_load((JOBS / "github-pull-request.yml").read_text())["jobs"]["gate"]
    assert (gate["if"], gate["needs"]) == ("${{ always() }}", "measure")
    script = gate["steps"][0]["run"]
    done = subprocess.run(["bash", "-ec", script], env=os.environ | {"RESULT": result})
    assert (done.returncode == 0) == (result == "success")


def test_taking_a_case_out_of_the_suite_does_not_hide_its_failure(repository):
    def suite(lengths):
        groups = [{"case": CASE.replace("len=9", f"len={length}")} for length in lengths]
        (repository.folder / "suite.json").write_text(json.dumps({"groups": groups}))

    suite([1, 9])  # With one key, the scale does not matter.
    base = repository.commit()
    suite([1])
    repository.commit(gain=2)
    done = repository.run(JOBS / "pull-request.sh", base, KVGATE_CHECK_SUITE="suite.json")
    assert (done.returncode, "len=9" in repository.summary) == (1, True)


def test_a_pull_request_that_cannot_be_judged_is_not_green(repository):
    script, base = JOBS / "pull-request.sh", repository.commit()
    assert repository.run(script, "no-such-commit").returncode == 2
    assert repository.run(script, base, KVGATE_BUILD_COMMAND="false").returncode == 3
    assert "does not build" in repository.summary


def test_nights_gather_on_a_branch_and_a_red_one_still_has_its_site(repository):
    good = repository.commit()
    posted = []
    with serving(lambda *request: posted.append(request[-1]) or (200, "ok")) as address:
        repository.environment |= {"KVGATE_SLACK_WEBHOOK": address, "no_proxy": "*"}
        assert repository.run(JOBS / "nightly.sh").returncode == 0
        bad = repository.commit(gain=2)
        done = repository.run(JOBS / "nightly.sh", KVGATE_BENCH_SUITE="no-such-suite")
    assert done.returncode == 1
    assert [message["text"].rpartition(": ")[2] for message in posted] == ["1 new"]
    assert f"{good[:12]}..{bad[:12]}" in repository.summary
    assert "Infrastructure: bench did not run" in repository.summary
    assert bad in (repository.out / "site/kvgate-data/overview.js").read_text()
    kept = repository.git("-C", repository.remote, "ls-tree", "-r", "kvgate-history")
    assert len(kept.splitlines()) == 3


def test_bisect_finds_the_commit_that_broke_a_case(repository):
    commits = [repository.commit(gain=gain) for gain in (1, 1, 2, 2)]
    done = repository.run(JOBS / "bisect.sh", commits[0], commits[-1], CASE, KVGATE_TRIES="1")
    assert f"{commits[2]} is the first bad commit" in done.stdout


def test_bisect_finds_the_slow_commit(repository):
    repository.use_compiled_kernel()
    commits = [repository.commit(time=time) for time in (100, 110, 110)]
    done = repository.run(JOBS / "bisect.sh", commits[0], commits[-1], CASE)
    assert f"{commits[1]} is the first bad commit" in done.stdout


@pytest.mark.parametrize(
    ("schema", "files"),
    [
        ("github-actions", "action.yml"),
        ("github-workflows", "github-*"),
        ("gitlab-ci", "gitlab.yml"),
    ],
)
def test_the_yaml_follows_its_schema(schema, files):
    linter = [sys.executable, "-m", "check_jsonschema", f"--builtin-schema=vendor.{schema}"]
    subprocess.run([*linter, *JOBS.glob(files)], check=True)


def test_the_workflows_pass_actionlint(tmp_path):
    """Laid out as in a user's repository, so that the action's inputs are checked too."""
    assert shutil.which("actionlint"), "this test needs actionlint; ci/test installs it"
    shutil.copytree(JOBS, tmp_path / "kvgate-jobs")
    (tmp_path / ".github/workflows").mkdir(parents=True)
    for workflow in JOBS.glob("github-*.yml"):
        shutil.copy(workflow, tmp_path / ".github/workflows")
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    subprocess.run(["actionlint"], cwd=tmp_path, check=True)


def test_the_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", "--external-sources", *JOBS.glob("*.sh")], check=True)
