"""A history in memory: for each recurring job, a table of its results by run."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kvgate_reports.history import lineage, runs, store
from kvgate_reports.history.lineage import Names
from kvgate_reports.history.runs import CODES, Gathered, Key, Run
from kvgate_reports.results import Kernel, Record, Results
from kvgate_reports.status import BadInput


@dataclass
class Track:
    """One job on one kernel and device model. Tables have a row per key and a column per run."""

    device: str
    kernel: str
    job: str
    keys: list[Key]
    runs: list[Run]
    verdicts: NDArray[np.int8]
    times: NDArray[np.float32]
    reads: NDArray[np.float32]
    timers: NDArray[np.int8]
    latest: list[Record]  # For each key, without samples.
    last_failure: dict[int, Record]
    defaults: dict[str, dict[str, str]]
    names: dict[str, str]  # Of renamed kernels: the old name, and the present one.

    @property
    def title(self) -> str:
        return f"{self.kernel}, {self.job}, on {self.device}"

    @cached_property
    def tonight(self) -> int:
        """The first column of the latest night."""
        return next(i for i, run in enumerate(self.runs) if run.night == self.runs[-1].night)

    @cached_property
    def subjects(self) -> set[str]:
        """Every kernel that was ever under test here, unlike those that it was timed against."""
        return {name for run in self.runs for name in self.subjects_of(run)}

    @cached_property
    def rows(self) -> dict[tuple[str, str, str], int]:
        return {key: row for row, key in enumerate(self.keys)}

    def subjects_of(self, run: Run) -> dict[str, Kernel]:
        return {self.names.get(kernel.name, kernel.name): kernel for kernel in run.head.subjects}

    def is_subject(self, row: int) -> bool:
        return self.keys[row].kernel in self.subjects

    def before(self, column: int) -> "Track":
        """As it stood before that run."""
        return replace(
            self,
            runs=self.runs[:column],
            verdicts=self.verdicts[:, :column],
            times=self.times[:, :column],
            reads=self.reads[:, :column],
            timers=self.timers[:, :column],
        )


@dataclass
class History:
    tracks: list[Track] = field(default_factory=list)
    acknowledgements: list[store.Acknowledgement] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    false_starts: list[Results] = field(default_factory=list)  # Runs that ended with no record.

    @property
    def last_night(self) -> date:
        return max(track.runs[-1].night for track in self.tracks)


def load(folder: Path) -> History:
    jobs: dict[str, dict[tuple[str, Names], Gathered]] = defaultdict(lambda: defaultdict(Gathered))
    timers: dict[str, int] = {}
    history = History()
    for entry in store.read(folder, history.skipped):
        if isinstance(entry, store.Acknowledgement):
            history.acknowledgements.append(entry)
        elif entry.never_started:
            history.false_starts.append(entry)
        else:
            names = tuple(sorted(kernel.name for kernel in entry.subjects))
            jobs[entry.job][entry.environment.model, names].add(entry, timers)
    if not jobs:
        reasons = [*history.skipped, *(run.error for run in history.false_starts)]
        why = f"; skipped {reasons[0]}" if reasons else ""
        raise BadInput(f"{folder}: no results files in this folder{why}")
    history.tracks = [track for job, files in jobs.items() for track in _of_job(job, files)]
    history.tracks.sort(key=lambda track: (track.device, track.kernel, track.job))
    return history


def _of_job(job: str, files: dict[tuple[str, Names], Gathered]) -> list[Track]:
    heads: dict[Names, list[Results]] = defaultdict(list)
    for (_, names), gathered in files.items():
        heads[names] += [part.head for part in gathered.parts.values()]
    present = lineage.successors(heads)
    merged: dict[tuple[str, Names], Gathered] = defaultdict(Gathered)
    renamed: dict[Names, dict[str, str]] = defaultdict(dict)
    for (model, names), gathered in files.items():
        new_names = lineage.renames(names, present[names])
        renamed[present[names]] |= new_names
        merged[model, present[names]].absorb(gathered, new_names)
    return [
        _build(model, " ".join(names), job, gathered, renamed[names])
        for (model, names), gathered in merged.items()
    ]


def _build(device: str, kernel: str, job: str, files: Gathered, names: dict[str, str]) -> Track:
    joined = runs.join(files.parts.values())
    shape = (len(files.rows), len(joined))
    verdicts, timers = np.zeros(shape, np.int8), np.zeros(shape, np.int8)
    times, reads = np.full((2, *shape), np.nan, np.float32)
    defaults = {}
    for column, run in enumerate(joined):
        for part in run.parts.values():
            verdicts[part.rows, column] = part.verdicts
            timers[part.rows, column] = part.timers
            times[part.rows, column] = part.times
            reads[part.rows, column] = part.reads
            defaults.update(part.head.defaults)
        verdicts[list(run.failures), column] = CODES["fail"]
    return Track(
        device=device,
        kernel=kernel,
        job=job,
        keys=[Key(*key) for key in files.rows],
        runs=joined,
        verdicts=verdicts,
        times=times,
        reads=reads,
        timers=timers,
        latest=[files.latest[row][1] for row in range(len(files.rows))],
        last_failure={row: record for row, (_, record) in files.last_failure.items()},
        defaults=defaults,
        names=names,
    )
