"""A fleet run on Slurm: its parts, each a node or a shard, are submitted, awaited and retried."""

import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kvgate_reports import harness, results
from kvgate_reports.files import json_bytes, read_json, write_atomically
from kvgate_reports.fleet import slurm
from kvgate_reports.status import BadInput, CouldNotRun
from kvgate_reports.text import count

MANIFEST = "campaign.json"
_LONGEST_PAUSE = 15


class Part(Struct):
    job: str = ""
    state: str = "not submitted"  # Slurm's last word on it.


class Campaign(Struct):
    kind: Literal["nodes", "shards"]
    arguments: list[str]  # Of kvgate.
    directory: str  # Where jobs run, so that relative paths hold for a retry too.
    sbatch: list[str]
    parts: dict[str, Part]  # By the node's name, or the shard's number.

    def output(self, folder: Path, name: str) -> Path:
        if self.kind == "nodes":
            return folder / "nodes" / name / "report.json"
        return folder / "shards" / f"{name}.json"

    def unfinished(self, folder: Path) -> list[str]:
        return [name for name in self.parts if not self._finished(self.output(folder, name))]

    def _finished(self, output: Path) -> bool:
        try:
            return output.is_file() and (self.kind == "nodes" or results.load(output).complete)
        except BadInput:
            return False


def load(folder: Path) -> Campaign:
    return read_json(folder / MANIFEST, Campaign, "a kvgate fleet run")


def save(campaign: Campaign, folder: Path) -> None:
    write_atomically(folder / MANIFEST, json_bytes(campaign))


def submit(campaign: Campaign, folder: Path, names: Sequence[str]) -> None:
    folder = folder.absolute()
    # Slurm expands % in this path.
    logs = str(folder / "logs").replace("%", "%%")
    save(campaign, folder)
    (folder / "logs").mkdir(exist_ok=True)
    common = ["--job-name=kvgate", f"--chdir={campaign.directory}", *campaign.sbatch]
    command = "#!/bin/sh\nexec " + shlex.join([*harness.COMMAND, *campaign.arguments])
    if campaign.kind == "shards":
        # A retry keeps the cases that the killed job had finished.
        index, shards = '"$SLURM_ARRAY_TASK_ID"', shlex.quote(str(folder / "shards"))
        shard = f"--shard {index}/{len(campaign.parts)} --resume --out {shards}/{index}.json"
        array = [f"--array={','.join(names)}", f"--output={logs}/%a.log"]
        job = slurm.submit(f"{command} {shard}\n", [*common, *array])
        campaign.parts |= {name: Part(f"{job}_{name}", "PENDING") for name in names}
        save(campaign, folder)
        return
    for name in names:
        report = campaign.output(folder, name)
        report.unlink(missing_ok=True)
        place = ["--exclusive", f"--nodelist={name}", f"--output={logs}/{name}.log"]
        try:
            job = slurm.submit(
                f"{command} --out {shlex.quote(str(report.parent))}\n", place + common
            )
            campaign.parts[name] = Part(job, "PENDING")
        except CouldNotRun as refusal:  # One dead node must not stop the others.
            campaign.parts[name] = Part(state=f"refused: {refusal}")
        save(campaign, folder)


def refresh(campaign: Campaign) -> list[str]:
    """Notes each job's state, and gives the parts whose jobs have not ended."""
    states = slurm.states()
    for part in campaign.parts.values():
        if part.job and part.state not in slurm.ENDED:
            part.state = states.get(part.job, "no longer known to Slurm")
    return [
        name
        for name, part in campaign.parts.items()
        if part.job in states and part.state not in slurm.ENDED
    ]


def wait(campaign: Campaign, folder: Path, seconds: float) -> None:
    """Jobs that are still waiting or running after `seconds` are cancelled."""
    deadline, pause, announced = time.monotonic() + seconds, 0.25, 0
    while active := refresh(campaign):
        if time.monotonic() > deadline:
            slurm.cancel(campaign.parts[name].job for name in active)
            for name in active:
                campaign.parts[name] = Part(state=f"silent: still {campaign.parts[name].state}")
            break
        if announced != len(active):
            announced = len(active)
            print(f"waiting for {count(announced, 'job')}", file=sys.stderr)
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE)
    save(campaign, folder)
