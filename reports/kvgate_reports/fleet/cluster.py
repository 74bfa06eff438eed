"""Where and how a fleet's jobs run on Kubernetes. A run keeps this for its retries."""

from typing import Any

from msgspec import Struct


class Cluster(Struct):
    image: str
    claim: str  # Of the volume that holds the fleet's folder.
    mount: str  # Where that volume lies, on this machine and in the pods.
    namespace: str = ""
    kubeconfig: str = ""
    context: str = ""
    gpus: int | None = None  # For each job. By default all of a node's, and one for a shard.
    pod: dict[str, Any] = {}  # Fields of the pod's spec, in place of kvgate's own.
