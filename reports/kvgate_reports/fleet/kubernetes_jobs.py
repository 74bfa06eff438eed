"""Jobs on Kubernetes. An id is a Job's name, followed by _INDEX for a shard of an Indexed Job."""

import contextlib
import json
import os
import shlex
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kvgate_reports.fleet.cluster import Cluster
from kvgate_reports.status import BadInput, CouldNotRun

try:
    import urllib3
    import yaml
    from kubernetes import client, config
except ModuleNotFoundError:
    raise CouldNotRun("Kubernetes needs its client: pip install 'kvgate[kubernetes]'") from None

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
_LABELS = {"app.kubernetes.io/name": "kvgate"}
_PATIENCE_SECONDS = 60
_KEPT_SECONDS = 7 * 24 * 3600  # Then the cluster deletes a Job that has ended.
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def _connect(cluster: Cluster) -> Any:
    """Also settles the context and the namespace, so that a retry goes to the same place."""
    settings = client.Configuration()
    given = cluster.kubeconfig or cluster.context or "KUBECONFIG" in os.environ
    try:
        if not given and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
            cluster.namespace = cluster.namespace or _OWN_NAMESPACE.read_text().strip()
        else:
            file = cluster.kubeconfig or None
            config.load_kube_config(file, cluster.context or None, settings, persist_config=False)
            contexts, chosen = config.list_kube_config_contexts(file)
            chosen = next((each for each in contexts if each["name"] == cluster.context), chosen)
            cluster.context = chosen["name"]
            cluster.namespace = cluster.namespace or chosen["context"].get("namespace", "default")
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError) as error:
        raise BadInput(f"{cluster.kubeconfig or 'the kubeconfig'}: {error}") from None
    settings.retries = 0  # A request to make a Job must not be sent twice.
    return client.ApiClient(settings)


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except client.ApiException as error:
        said = error.reason
        with contextlib.suppress(ValueError, TypeError, KeyError):
            said = json.loads(error.body)["message"]
        raise CouldNotRun(f"Kubernetes: {said}") from None
    except urllib3.exceptions.HTTPError as error:
        raise CouldNotRun(f"Kubernetes did not answer: {error}") from None


def _indexes(ranges: str) -> list[int]:
    """From a list such as 1,3-5."""
    ends = (part.split("-") for part in ranges.split(",") if part)
    return [index for pair in ends for index in range(int(pair[0]), int(pair[-1]) + 1)]


class Kubernetes:
    name = "Kubernetes"

    def __init__(self, folder: Path, directory: str, cluster: Cluster) -> None:
        self._connection = _connect(cluster)
        self._batch = client.BatchV1Api(self._connection)
        self._core = client.CoreV1Api(self._connection)
        self._cluster, self._logs = cluster, shlex.quote(str(folder / "logs"))
        self._directory = (
            directory if Path(directory).is_relative_to(cluster.mount) else str(folder)
        )

    def _ask(self, request: Callable[..., object], *arguments: object, **options: object) -> Json:
        with _asking():
            answer = request(*arguments, **options, _request_timeout=_PATIENCE_SECONDS)
        return dict(self._connection.sanitize_for_serialization(answer))

    def nodes(self, pattern: str) -> list[str]:
        found = self._ask(self._core.list_node, label_selector=pattern)["items"]
        return sorted(node["metadata"]["name"] for node in found)

    def on_node(self, node: str, words: Sequence[str]) -> str:
        gpus = self._cluster.gpus
        if gpus is None:
            # All that it has, so that one which its driver has given up on keeps the job waiting.
            capacity = self._ask(self._core.read_node, node)["status"].get("capacity", {})
            if not (gpus := int(capacity.get(GPU, 0))):
                raise CouldNotRun(f"{node} offers no {GPU}")
        pod = self._pod(f"exec kvgate {shlex.join(words)} >{self._logs}/{node}.log 2>&1", gpus)
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["affinity"] = pod.get("affinity", {}) | {"nodeAffinity": required}
        return self._create({"backoffLimit": 0}, pod, {"kvgate/node": node})

    def in_shards(self, shards: Sequence[str], words: str) -> list[str]:
        script = (
            f'set -- {" ".join(shards)}\nshift "$JOB_COMPLETION_INDEX"\nshard=$1\n'
            f'exec kvgate {words} >{self._logs}/"$shard".log 2>&1'
        )
        spec = {
            "completionMode": "Indexed",
            "completions": len(shards),
            "parallelism": len(shards),
            "backoffLimitPerIndex": 0,  # A shard that fails ends alone.
        }
        gpus = 1 if self._cluster.gpus is None else self._cluster.gpus
        job = self._create(spec, self._pod(script, gpus), {"kvgate/shards": ",".join(shards)})
        return [f"{job}_{index}" for index in range(len(shards))]

    def _pod(self, script: str, gpus: int) -> Json:
        cluster = self._cluster
        (more,) = cluster.pod.get("containers", [{}])
        resources = more.get("resources", {})
        limits = resources.get("limits", {}) | ({GPU: str(gpus)} if gpus else {})
        mounts = [
            {"name": "fleet", "mountPath": cluster.mount},
            {"name": "shm", "mountPath": "/dev/shm"},
        ]
        container = more | {
            "name": "kvgate",
            "image": cluster.image,
            # Kubernetes expands $(NAME) in a command, and reads $$ as $.
            "command": ["/bin/sh", "-c", script.replace("$", "$$")],
            "workingDir": self._directory,
            "resources": resources | {"limits": limits},
            "volumeMounts": [*mounts, *more.get("volumeMounts", [])],
        }
        volumes = [
            {"name": "fleet", "persistentVolumeClaim": {"claimName": cluster.claim}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ]
        usual = {
            "automountServiceAccountToken": False,
            # Its files must be this user's, to read and to set aside.
            "securityContext": {"runAsUser": os.getuid(), "runAsGroup": os.getgid()},
            "tolerations": [{"key": GPU, "operator": "Exists"}],
        }
        own = {
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [*volumes, *cluster.pod.get("volumes", [])],
        }
        return usual | cluster.pod | own

    def _create(self, spec: Json, pod: Json, annotations: dict[str, str]) -> str:
        name = f"kvgate-{uuid.uuid4().hex[:12]}"
        template = {"metadata": {"labels": _LABELS}, "spec": pod}
        job = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": _LABELS, "annotations": annotations},
            "spec": spec | {"ttlSecondsAfterFinished": _KEPT_SECONDS, "template": template},
        }
        create = self._batch.create_namespaced_job
        try:
            self._ask(create, self._cluster.namespace, job, field_validation="Strict")
        except ValueError as error:  # The client checks some fields itself.
            raise CouldNotRun(f"Kubernetes: {error}") from None
        return name

    def states(self, jobs: Iterable[str]) -> dict[str, str]:
        selector = ",".join(f"{key}={value}" for key, value in _LABELS.items())
        listed = self._batch.list_namespaced_job
        found = {}
        for job in self._ask(listed, self._cluster.namespace, label_selector=selector)["items"]:
            name, status = job["metadata"]["name"], job.get("status", {})
            true = {c["type"] for c in status.get("conditions", []) if c["status"] == "True"}
            state = "RUNNING" if status.get("ready") else "PENDING"
            found[name] = (
                "COMPLETED" if "Complete" in true else "FAILED" if "Failed" in true else state
            )
            for index in range(job["spec"].get("completions", 0)):
                found[f"{name}_{index}"] = found[name]
            for key, state in (("completedIndexes", "COMPLETED"), ("failedIndexes", "FAILED")):
                found |= {f"{name}_{index}": state for index in _indexes(status.get(key, ""))}
        return found

    def cancel(self, jobs: Iterable[str]) -> None:
        """With a shard goes its whole Job."""
        delete = self._batch.delete_namespaced_job
        for name in sorted({job.partition("_")[0] for job in jobs}):
            with _asking():
                delete(
                    name,
                    self._cluster.namespace,
                    propagation_policy="Background",
                    _request_timeout=_PATIENCE_SECONDS,
                )
