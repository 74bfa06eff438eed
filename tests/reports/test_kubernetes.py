"""Fleet runs on a Kubernetes control plane that the tests start, through its kubeconfig alone."""

import json

import pytest
from kubernetes import client
from kubernetes_cluster import CLAIM, NAMESPACE, Kubelets, connect, control_plane, furnish, index_of

CASES = [f"paged_attention/len={length},heads=2,kv_heads=1,dim=64" for length in range(1, 10)]


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as path:
        furnish(client.CoreV1Api(connect(path)), ["gpu1", "gpu2"])
        yield path


@pytest.fixture(scope="module")
def kubelets(kubeconfig):
    thread = Kubelets(client.CoreV1Api(connect(kubeconfig)))
    thread.start()
    yield thread
    thread.done.set()
    thread.join()


@pytest.fixture
def submit(report, kubeconfig, kubelets, tmp_path):
    def run(folder, *options):
        cluster = "--kubernetes", "--kubeconfig", kubeconfig, "--image=kvgate:test"
        claim = f"--claim={CLAIM}:{tmp_path}"
        return report("fleet", "submit", tmp_path / folder, *cluster, claim, *options)

    kubelets.loses = lambda pod: False
    return run


def test_a_lost_shard_is_run_again_and_every_case_is_recorded_once(
    submit, report, kubelets, tmp_path
):
    name = "it's $(JOB_COMPLETION_INDEX) $$ours"
    kubelets.loses = lambda pod: index_of(pod) == "1"
    check = "check", *CASES, "--device=cpu", "--check=values"
    done = submit(name, "--shards=3", "--wait=90", "--", *check)
    assert (done.status, "lost  shard 2  FAILED" in done.out) == (3, True), done.out
    assert report("fleet", "retry", tmp_path / name, "--wait=90").status == 0
    merged = json.loads((tmp_path / name / "results.json").read_text())
    assert sorted(record["case"] for record in merged["results"]) == sorted(CASES)


def test_each_node_gets_a_job_with_all_its_gpus_and_a_lost_one_is_retried(
    submit, report, kubelets, plugin, tmp_path
):
    kubelets.loses = lambda pod: pod.spec.node_name == "gpu1"
    (tmp_path / "pod.json").write_text('{"containers": [{"imagePullPolicy": "Never"}]}')
    options = "--selector=rack=a", "--pod", tmp_path / "pod.json", "--wait=90"
    done = submit("run", *options, "--", f"--device={plugin}:0", "--level=health", "--soak=1")
    assert "1 card on 1 node: 0 to return, 1 lost node" in done.out
    (container,) = list(kubelets.pods.values())[-1].spec.containers
    assert container.resources.limits == {"nvidia.com/gpu": "2"}
    assert container.image_pull_policy == "Never"

    kubelets.loses = lambda pod: False
    assert report("fleet", "retry", tmp_path / "run", "--wait=90").status == 0
    assert list(kubelets.pods.values())[-1].spec.node_name == "gpu1"
    assert "Qualified" in (tmp_path / "run/logs/gpu1.log").read_text()


def test_unknown_and_silent_nodes_are_lost_and_leave_no_job(submit, kubeconfig, tmp_path):
    def jobs():
        return len(client.BatchV1Api(connect(kubeconfig)).list_namespaced_job(NAMESPACE).items)

    before = jobs()
    done = submit("unknown", "--nodes=gpu9")
    assert (done.status, 'refused: Kubernetes: nodes "gpu9" not found' in done.out) == (3, True)
    done = submit("silent", "--nodes=gpu1", "--gpus=8", "--wait=1")
    assert (done.status, "silent: still PENDING" in done.out) == (3, True)
    (tmp_path / "pod.json").write_text('{"tolerashuns": []}')
    assert "tolerashuns" in submit("typo", "--nodes=gpu1", "--pod", tmp_path / "pod.json").out
    assert jobs() == before
