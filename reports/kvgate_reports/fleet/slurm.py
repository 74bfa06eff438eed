"""Jobs on Slurm. An id is Slurm's, followed by ;CLUSTER if sbatch named one."""

import getpass
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from kvgate_reports.status import CouldNotRun

_PATIENCE_SECONDS = 300
_KVGATE = shlex.join([sys.executable, "-m", "kvgate"])


def _call(*command: str, script: str = "") -> str:
    # These would hide jobs from the commands.
    settings = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            text=True,
            env=settings,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise CouldNotRun(f"{command[0]} is not on the PATH; this needs a Slurm cluster") from None
    except subprocess.TimeoutExpired:
        raise CouldNotRun(f"{command[0]} did not answer in {_PATIENCE_SECONDS} s") from None
    if done.returncode:
        raise CouldNotRun(done.stderr.strip() or f"{command[0]} exited with {done.returncode}")
    return done.stdout


def _by_cluster(jobs: Iterable[str]) -> dict[str, list[str]]:
    clusters = defaultdict(list)
    for job in jobs:
        number, _, cluster = job.partition(";")
        clusters[cluster].append(number)
    return clusters


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


class Slurm:
    name = "Slurm"

    def __init__(self, folder: Path, directory: str, options: Sequence[str]) -> None:
        self._logs = str(folder / "logs").replace("%", "%%")  # Slurm expands % in this path.
        self._options = ["--job-name=kvgate", f"--chdir={directory}", *options]

    def nodes(self, pattern: str) -> list[str]:
        return list(dict.fromkeys(_call("scontrol", "show", "hostnames", "--", pattern).split()))

    def on_node(self, node: str, words: Sequence[str]) -> str:
        place = ["--exclusive", f"--nodelist={node}", f"--output={self._logs}/{node}.log"]
        # An exclusive job gets all the node's cores, but only the default share of its memory.
        if not any(re.match("--mem(-per|=|$)", option) for option in self._options):
            place.append("--mem=0")
        return "".join(self._submit(f"exec {_KVGATE} {shlex.join(words)}", place))

    def in_shards(self, shards: Sequence[str], words: str) -> list[str]:
        array = [f"--array={','.join(shards)}", f"--output={self._logs}/%a.log"]
        job, cluster = self._submit(f"shard=$SLURM_ARRAY_TASK_ID\nexec {_KVGATE} {words}", array)
        return [f"{job}_{shard}{cluster}" for shard in shards]

    def _submit(self, script: str, options: list[str]) -> tuple[str, str]:
        words = "sbatch", "--parsable", *options, *self._options
        said = _call(*words, script=f"#!/bin/sh\n{script}\n")
        if found := re.search(r"^(\d+)(;\S+)?$", said, re.MULTILINE):
            return found[1], found[2] or ""
        raise CouldNotRun(f"sbatch gave no job id: {said.strip()}")

    def states(self, jobs: Iterable[str]) -> dict[str, str]:
        # --all has the hidden partitions too.
        options = ["--all", "--noheader", "--array", "--states=all", "--format=%i %T"]
        found = {}
        for cluster in _by_cluster(jobs) or [""]:
            said = _call("squeue", f"--user={getpass.getuser()}", *options, *_on(cluster))
            for line in said.splitlines():
                job, _, state = line.strip().partition(" ")
                found[f"{job};{cluster}" if cluster else job] = state
        return found

    def cancel(self, jobs: Iterable[str]) -> None:
        for cluster, numbers in _by_cluster(jobs).items():
            _call("scancel", *_on(cluster), *numbers)
