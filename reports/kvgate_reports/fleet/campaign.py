"""A fleet run: its parts, each a node or a shard, are submitted, awaited and retried."""

import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kvgate_reports import results
from kvgate_reports.files import json_bytes, read_json, write_atomically
from kvgate_reports.fleet.cluster import Cluster
from kvgate_reports.fleet.scheduler import ENDED, Scheduler
from kvgate_reports.fleet.slurm import Slurm
from kvgate_reports.qualify import report
from kvgate_reports.status import BadInput, CouldNotRun
from kvgate_reports.text import count, plain

MANIFEST = "campaign.json"
_LONGEST_PAUSE = 15


class Part(Struct):
    job: str = ""
    state: str = "not submitted"  # The scheduler's last word on it.


class _Ending(Struct):
    qualification_version: int
    interrupted: bool = False


class Campaign(Struct):
    kind: Literal["nodes", "shards"]
    arguments: list[str]  # Of kvgate.
    directory: str  # Where jobs run, so that relative paths hold for a retry too.
    sbatch: list[str]
    parts: dict[str, Part]  # By the node's name, or the shard's number.
    kubernetes: Cluster | None = None

    def scheduler(self, folder: Path) -> Scheduler:
        if self.kubernetes is None:
            return Slurm(folder.absolute(), self.directory, self.sbatch)
        # Its client is optional, and slow to load.
        from kvgate_reports.fleet.kubernetes_jobs import Kubernetes

        return Kubernetes(folder.absolute(), self.directory, self.kubernetes)

    def output(self, folder: Path, name: str) -> Path:
        if self.kind == "nodes":
            return folder / "nodes" / name / "report.json"
        return folder / "shards" / f"{name}.json"

    def unfinished(self, folder: Path) -> list[str]:
        return [name for name in self.parts if not self._finished(self.output(folder, name))]

    def _finished(self, output: Path) -> bool:
        try:
            if self.kind == "nodes":
                return not read_json(output, _Ending, "a qualification report").interrupted
            return results.load(output).complete
        except BadInput:
            return False


def load(folder: Path) -> Campaign:
    return read_json(folder / MANIFEST, Campaign, "a kvgate fleet run")


def save(campaign: Campaign, folder: Path) -> None:
    write_atomically(folder / MANIFEST, json_bytes(campaign))


def submit(campaign: Campaign, scheduler: Scheduler, folder: Path, names: Sequence[str]) -> None:
    folder = folder.absolute()
    save(campaign, folder)
    (folder / "logs").mkdir(exist_ok=True)
    if campaign.kind == "shards":
        # A retry keeps the cases that the killed job had finished.
        out = shlex.quote(str(folder / "shards")) + '/"$shard".json'
        own = f'--shard "$shard"/{len(campaign.parts)} --resume --out {out}'
        jobs = scheduler.in_shards(names, f"{shlex.join(campaign.arguments)} {own}")
        campaign.parts |= {
            name: Part(job, "PENDING") for name, job in zip(names, jobs, strict=True)
        }
        save(campaign, folder)
        return
    for name in names:
        out_folder = campaign.output(folder, name).parent
        report.set_aside(out_folder)
        try:
            job = scheduler.on_node(name, [*campaign.arguments, "--out", str(out_folder)])
            campaign.parts[name] = Part(job, "PENDING")
        except CouldNotRun as refusal:  # One dead node must not stop the others.
            campaign.parts[name] = Part(state=f"refused: {refusal}")
        save(campaign, folder)


def refresh(campaign: Campaign, scheduler: Scheduler) -> list[str]:
    """Notes each job's state, and gives the parts whose jobs have not ended."""
    open_parts = {n: p for n, p in campaign.parts.items() if p.job and p.state not in ENDED}
    states = scheduler.states(part.job for part in open_parts.values()) if open_parts else {}
    for part in open_parts.values():
        part.state = states.get(part.job, f"no longer known to {scheduler.name}")
    return [n for n, part in open_parts.items() if part.job in states and part.state not in ENDED]


def wait(campaign: Campaign, scheduler: Scheduler, folder: Path, seconds: float) -> None:
    """Jobs that are still waiting or running after `seconds` are cancelled."""
    deadline, pause, announced = time.monotonic() + seconds, 0.25, ""
    while True:
        late = time.monotonic() > deadline
        try:
            if not (active := refresh(campaign, scheduler)):
                break
            if late:
                scheduler.cancel(campaign.parts[name].job for name in active)
                # Each keeps its id, so that a retry waits until it has really ended.
                for part in (campaign.parts[name] for name in active):
                    part.state = f"silent: still {part.state}"
                break
            news = f"waiting for {count(len(active), 'job')}"
        except CouldNotRun as error:  # The jobs go on while a busy scheduler does not answer.
            news = plain(f"{'giving up' if late else 'will ask again'}: {error}")
        if announced != news:
            announced = news
            print(news, file=sys.stderr)
        if late:
            break
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE)
    save(campaign, folder)
