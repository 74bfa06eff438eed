"""What happened in a history: failures, steps and missing runs, grouped and dated."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Literal, get_args

import numpy as np

from kvgate_reports import cases, environment
from kvgate_reports.history.steps import Step, find_steps
from kvgate_reports.history.store import Acknowledgement
from kvgate_reports.history.tracks import ABSENT, CODES, History, Track
from kvgate_reports.text import count, percent, some

State = Literal["new", "ongoing", "infrastructure", "fixed", "acknowledged", "past"]
Kind = Literal["failure", "lost", "slower", "faster", "machine", "missing"]
_PASS, _FAIL, _UNSUPPORTED = CODES["pass"], CODES["fail"], CODES["unsupported"]


@dataclass
class Event:
    state: State
    kind: Kind
    title: str
    track: Track
    since: date
    rows: list[int] = field(default_factory=list)  # The worst first.
    span: tuple[int | None, int] | None = None  # Columns of the last good and first bad run.
    notes: list[str] = field(default_factory=list)
    shared: dict[str, str] = field(default_factory=dict)

    @property
    def commits(self) -> tuple[str, str]:
        """The last good and the first bad one; empty where not known."""
        good, bad = (
            "" if column is None else self.track.runs[column].environment.commit
            for column in self.span or (None, None)
        )
        return good, bad


def find_events(history: History, tonight: date, tolerance: float) -> list[Event]:
    """The most urgent first. `tonight` is the last date on which a run was due."""
    events: list[Event] = []
    for track, steps in zip(history.tracks, find_steps(history.tracks, tolerance), strict=True):
        found = [*_failures(track), *_vanished(track), *_steps(track, steps)]
        for event in found:
            for part in _acknowledge(event, history.acknowledgements):
                events.append(_explain(part))
        events += _infrastructure(track, tonight)
    states, kinds = get_args(State), get_args(Kind)
    events.sort(key=lambda e: (-e.since.toordinal(), kinds.index(e.kind), -len(e.rows)))
    return sorted(events, key=lambda event: states.index(event.state))


def _event(
    state: State,
    kind: Kind,
    title: str,
    track: Track,
    rows: list[int],
    span: tuple[int | None, int],
) -> Event:
    return Event(state, kind, title, track, track.runs[span[1]].night, rows, span)


def _failures(track: Track) -> Iterator[Event]:
    last = len(track.runs) - 1
    partial = track.runs[last].missing_shards or track.runs[last].interrupted
    table = track.verdicts
    lost = (table == _UNSUPPORTED).any(axis=1) & np.isin(table, (_PASS, _FAIL)).any(axis=1)
    groups = defaultdict(list)
    for row in map(int, np.flatnonzero((table == _FAIL).any(axis=1) | lost)):
        if not track.is_subject(row) or (table[row, last] == ABSENT and not partial):
            continue
        # A night on which a case did not run neither starts nor ends its trouble.
        columns = np.flatnonzero(~np.isin(table[row], (ABSENT, CODES["not_run"])))
        verdicts = table[row, columns]
        starts = [0, *(np.flatnonzero(np.diff(verdicts)) + 1)]
        start, tonight = starts[-1], columns[starts[-1]] == last
        state: State = "new" if tonight else "ongoing"
        if verdicts[-1] == _PASS and tonight and start and verdicts[start - 1] == _FAIL:
            state, start = "fixed", starts[-2]
        elif verdicts[-1] != _FAIL and not (verdicts[-1] == _UNSUPPORTED and start):
            continue
        finding = track.last_failure[row].finding if verdicts[start] == _FAIL else None
        cause = (finding.kind, finding.cause) if finding else (verdicts[start], "")
        span = int(columns[start - 1]) if start else None, int(columns[start])
        origin = track.keys[row].kernel, cause, span[1]
        groups[state, verdicts[start] == _FAIL, origin].append((row, span))
    for (state, failed, _), members in groups.items():
        rows, span = [row for row, _ in members], members[0][1]
        if failed:
            title = track.last_failure[rows[0]].why or "failed"
            yield _event(state, "failure", title, track, rows, span)
        else:
            title = f"became unsupported: {track.latest[rows[0]].reason}"
            yield _event(state, "lost", title, track, rows, span)


def _vanished(track: Track) -> Iterator[Event]:
    if len(track.runs) < 2:
        return
    before, now = track.runs[-2:]
    same_work = before.head.suites == now.head.suites
    if not same_work or "explore" in track.job.split() or now.missing_shards or now.interrupted:
        return
    gone = (track.verdicts[:, -1] == ABSENT) & np.isin(track.verdicts[:, -2], (_PASS, _FAIL))
    if rows := [int(row) for row in np.flatnonzero(gone)]:
        span = len(track.runs) - 2, len(track.runs) - 1
        yield _event("new", "lost", "vanished from the run", track, rows, span)


def _classify(track: Track, step: Step) -> tuple[State, Kind]:
    if step.machine:
        return "infrastructure" if step.new and step.change > 0 else "past", "machine"
    if step.change < 0:
        return "past", "faster"
    if step.undone_at is not None:
        return "fixed" if step.undone_newly else "past", "slower"
    whole = not (track.runs[-1].missing_shards or track.runs[-1].interrupted)
    if not track.is_subject(step.row) or (whole and track.verdicts[step.row, -1] == ABSENT):
        return "past", "slower"
    return "new" if step.new else "ongoing", "slower"


def _steps(track: Track, steps: list[Step]) -> Iterator[Event]:
    # Noise puts a few members of a large group one run early or late.
    crowds = Counter((step.change > 0, step.first_after) for step in steps)
    groups = defaultdict(list)
    for step in steps:
        rising, column = step.change > 0, step.first_after
        crowd = max((column - 1, column + 1), key=lambda near: crowds[rising, near])
        if crowds[rising, crowd] >= 4 * crowds[rising, column]:
            column = crowd
        groups[*_classify(track, step), track.keys[step.row].kernel, rising, column].append(step)
    for (state, kind, kernel, _, column), members in groups.items():
        members.sort(key=lambda step: -abs(step.change))
        change = statistics.median(step.change for step in members)
        title = f"{kernel} {abs(change):.1%} {'slower' if change > 0 else 'faster'}"
        good = min(column - 1, statistics.median_low(step.last_before for step in members))
        event = _event(state, kind, title, track, [step.row for step in members], (good, column))
        if kind == "machine":
            floor = statistics.median(step.floor_change for step in members)
            event.title += f", with the machine: the floor kernel's time changed {percent(floor)}"
        if len(members) > 1:
            event.notes.append(f"the largest change is {percent(members[0].change)}")
        if column == len(track.runs) - 1:
            event.notes.append("seen in one run so far")
        if kind == "slower" and (undone := members[0].undone_at) is not None:
            event.notes.append(f"back to its earlier time since {track.runs[undone].night}")
        yield event


def _acknowledge(event: Event, entries: list[Acknowledgement]) -> Iterator[Event]:
    """Splits off the cases of an open event that somebody has accepted."""
    track, rows = event.track, event.rows
    # A failure belongs in the known-failures file, where it is tried again every night.
    if event.state in ("new", "ongoing") and event.kind != "failure" and event.span:
        # A step may move by a run as more of them come in.
        slack, column = int(event.kind == "slower"), event.span[1]
        nights = {run.night for run in track.runs[max(column - slack, 0) : column + slack + 1]}
        for entry in entries:
            if entry.night not in nights:
                continue
            if taken := [row for row in rows if _covers(entry, track, row)]:
                yield replace(event, state="acknowledged", rows=taken, notes=[entry.reason])
                rows = [row for row in rows if not _covers(entry, track, row)]
    if rows:
        event.rows = rows
        yield event


def _covers(entry: Acknowledgement, track: Track, row: int) -> bool:
    return (
        fnmatchcase(track.device, entry.device)
        and fnmatchcase(track.keys[row].kernel, entry.kernel)
        and cases.matches(entry.cases, track.keys[row].case, track.latest[row].name)
    )


def _explain(event: Event) -> Event:
    track = event.track
    assert event.span
    good, bad = event.span
    if event.kind in ("failure", "lost") and len(track.runs[-1].head.subjects) > 1:
        event.notes.append(f"in {some(sorted({track.keys[row].kernel for row in event.rows}))}")
    if len(event.rows) > 1:
        ran = np.flatnonzero(~np.isin(track.verdicts[:, bad], (ABSENT, _UNSUPPORTED)))
        among = {track.keys[row].case for row in ran}
        members = (track.keys[row].case for row in event.rows)
        event.shared = cases.shared_axes(members, among, track.defaults)
    if good is not None:
        event.notes += environment.changes(
            track.runs[good].environment, track.runs[bad].environment
        )
        if event.commits[0] == event.commits[1] != "":
            event.notes.append("the commit did not change")
    return event


def _infrastructure(track: Track, tonight: date) -> Iterator[Event]:
    def missing(title: str, since: date) -> Event:
        return Event("infrastructure", "missing", title, track, since)

    run = track.runs[-1]
    nights = sorted({each.night for each in track.runs})
    # A weekly job is not missed on the nights between; one that ran once is taken as nightly.
    gaps = [b - a for a, b in pairwise(nights[-15:])]
    period = statistics.median_low(gaps) if len(gaps) > 1 else timedelta(days=1)
    if run.night + period <= tonight:
        yield missing(f"no run since {run.night}", run.night + period)
        return
    if gaps and gaps[-1] >= 2 * period:
        yield missing(f"no run between {nights[-2]} and {run.night}", nights[-2] + period)
    if shards := run.missing_shards:
        yield missing(f"missing shard {some(shards)} of {run.head.shard.count}", run.night)
    if run.interrupted:
        yield missing("the run was interrupted", run.night)
    verdicts = track.verdicts[:, -1]
    if rows := [int(row) for row in np.flatnonzero(verdicts == CODES["not_run"])]:
        reason = track.latest[rows[0]].reason
        event = missing(f"{count(len(rows), 'case')} did not run: {reason}", run.night)
        event.rows = rows
        yield event
    elif np.isin(verdicts, (ABSENT, _UNSUPPORTED)).all():
        yield missing("no case ran", run.night)
