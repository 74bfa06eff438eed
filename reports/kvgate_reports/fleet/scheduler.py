"""What a fleet run needs of Slurm or Kubernetes."""

from collections.abc import Iterable, Sequence
from typing import Protocol

ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


class Scheduler(Protocol):
    """Its functions raise CouldNotRun. Jobs run `kvgate` with the words given."""

    name: str

    def nodes(self, pattern: str) -> list[str]:
        """Those of a host list on Slurm, and of a label selector on Kubernetes."""

    def on_node(self, node: str, words: Sequence[str]) -> str:
        """The job's id."""

    def in_shards(self, shards: Sequence[str], words: str) -> list[str]:
        """An id for each shard. The words are a shell's, in which $shard is its number."""

    def states(self, jobs: Iterable[str]) -> dict[str, str]:
        """Of those that it still knows, and perhaps of others. ENDED has the final states."""

    def cancel(self, jobs: Iterable[str]) -> None: ...
