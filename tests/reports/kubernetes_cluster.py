"""A real control plane on this machine's loopback interface, and a stand-in for its kubelets."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import threading

import urllib3
from kubernetes import client, config
from waiting import until

NAMESPACE, CLAIM = "fleet", "results"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@contextlib.contextmanager
def control_plane(folder):
    """Gives the path of a kubeconfig for it."""
    assert shutil.which("kube-apiserver"), "these tests need Kubernetes; ci/test installs it"
    store, peer, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    token, key, kubeconfig = secrets.token_hex(), folder / "key.pem", folder / "kubeconfig"
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    server = {"server": f"https://{api}", "certificate-authority": str(folder / "apiserver.crt")}
    context = {"cluster": "own", "user": "own", "namespace": NAMESPACE}
    settings = {
        **{"apiVersion": "v1", "kind": "Config", "current-context": "own"},
        "clusters": [{"name": "own", "cluster": server}],
        "users": [{"name": "own", "user": {"token": token}}],
        "contexts": [{"name": "own", "context": context}],
    }
    kubeconfig.write_text(json.dumps(settings))
    daemons = []

    def start(program, **flags):
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        with (folder / f"{program}.log").open("w") as log:
            bare = {"PATH": os.environ["PATH"]}
            daemons.append(subprocess.Popen([program, *words], stdout=log, stderr=log, env=bare))

    def ready():
        assert all(daemon.poll() is None for daemon in daemons), f"see the logs in {folder}"
        with contextlib.suppress(OSError, client.ApiException, urllib3.exceptions.HTTPError):
            if (folder / "apiserver.key").exists():
                return client.CoreV1Api(connect(kubeconfig)).read_namespace("default")

    try:
        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=f"http://{store}",
            advertise_client_urls=f"http://{store}",
            listen_peer_urls=f"http://{peer}",
        )
        start(
            "kube-apiserver",
            etcd_servers=f"http://{store}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=api.partition(":")[2],
            cert_dir=folder,
            token_auth_file=folder / "tokens",
            authorization_mode="RBAC",
            service_account_issuer="kvgate",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
        )
        until(ready, "the API server")
        alone = {"kubeconfig": kubeconfig, "secure_port": 0, "leader_elect": "false"}
        controllers = "job,persistentvolume-binder"
        plugins = folder / "plugins"
        start(
            "kube-controller-manager",
            controllers=controllers,
            flex_volume_plugin_dir=plugins,
            pvclaimbinder_sync_period="1s",
            **alone,
        )
        start("kube-scheduler", **alone)
        yield kubeconfig
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


def connect(kubeconfig):
    settings = client.Configuration()
    config.load_kube_config(str(kubeconfig), client_configuration=settings)
    settings.retries = 0
    return client.ApiClient(settings)


def furnish(core, nodes):
    """Nodes with two GPUs each, and a claim on a volume."""
    core.create_namespace({"metadata": {"name": NAMESPACE}})
    room = {"cpu": "8", "memory": "8Gi", "pods": "10", "nvidia.com/gpu": "2"}
    for name in nodes:
        status = {"capacity": room, "allocatable": room}
        core.create_node({"metadata": {"name": name, "labels": {"rack": "a"}}, "status": status})
    size, shared = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
    volume = shared | {"capacity": size, "hostPath": {"path": "/unused"}}
    core.create_persistent_volume({"metadata": {"name": CLAIM}, "spec": volume})
    claim = shared | {"resources": {"requests": size}, "volumeName": CLAIM}
    core.create_namespaced_persistent_volume_claim(
        NAMESPACE, {"metadata": {"name": CLAIM}, "spec": claim}
    )


class Kubelets(threading.Thread):
    """Runs each scheduled pod's command here, in no container, unless `loses` says to fail it."""

    def __init__(self, core):
        super().__init__(daemon=True)
        self.core, self.pods, self.done = core, {}, threading.Event()
        self.loses = lambda pod: False

    def run(self):
        while not self.done.wait(0.2):
            for pod in self.core.list_namespaced_pod(NAMESPACE).items:
                name = pod.metadata.name
                if pod.spec.node_name and name not in self.pods:
                    self.pods[name] = pod
                    phase = "Failed" if self.loses(pod) or self._execute(pod) else "Succeeded"
                    status = {"status": {"phase": phase}}
                    self.core.patch_namespaced_pod_status(name, NAMESPACE, status)

    def _execute(self, pod):
        (container,) = pod.spec.containers
        own = {entry.name: index_of(pod) for entry in container.env or []}

        def expand(found):
            return "$" if found[0] == "$$" else own.get(found[1], found[0])

        command = [re.sub(r"\$\$|\$\((\w+)\)", expand, word) for word in container.command]
        return subprocess.run(command, cwd=container.working_dir, env=os.environ | own).returncode


def index_of(pod):
    return (pod.metadata.annotations or {}).get("batch.kubernetes.io/job-completion-index")
