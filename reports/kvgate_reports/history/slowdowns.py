"""Steps in times as events: whose doing each is, and whether last night's summary knew of it."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kvgate_reports.history import machines
from kvgate_reports.history.events import Event, Kind, State
from kvgate_reports.history.runs import ABSENT
from kvgate_reports.history.steps import Finder, Step, Steps
from kvgate_reports.history.tracks import Track
from kvgate_reports.text import percent

_MAJORITY_FROM = 4  # Of fewer cases, the range of every one is kept.
_RECENT_RUNS = 90
_FOLLOWED = 0.7  # A control that moved by this share of a step explains it.
_HABIT = 2  # After this many passing disturbances, another is no news until it lasts.
_SMALL_RISE = 0.05
_SLOWER_CARD = 0.05  # A new card is trouble if its controls are this far behind the others'.


def find(track: Track, tolerance: float) -> Iterator[Event]:
    if not np.isfinite(track.times).any():
        return
    finder = Finder(track, tolerance)
    steps = finder.find(range(len(track.keys)))
    lately = {step.row for step in steps if step.change > 0 and not _long_undone(track, step)}
    lately |= {row for row, column, _ in steps.spikes if column == track.tonight - 1}
    earlier = Steps()
    if lately and np.isfinite(track.times[:, : track.tonight]).any():
        earlier = Finder(track.before(track.tonight), tolerance).find(sorted(lately))
        earlier.spikes = [spike for spike in steps.spikes if spike[1] < track.tonight - 1]
    known = {
        row: [step for step in found if step.change > 0 and step.undone_at is None]
        for row, found in earlier.by_row.items()
    }
    for step in _unconfirmed(
        [s for found in known.values() for s in found], earlier, track.tonight
    ):
        known[step.row].remove(step)
    waiting = _unconfirmed(list(steps), steps, len(track.runs))

    groups = defaultdict(list)
    for step in [*steps, *_turned_out_spikes(steps, known)]:
        if placed := _classify(track, step, steps, known, step in waiting):
            groups[*placed, track.keys[step.row].kernel, step.change > 0].append(step)
    for (state, kind, kernel, _), members in groups.items():
        for cluster in _clusters(members):
            yield _event(track, state, kind, kernel, cluster, known)
    yield from _of_machines(track, finder.machines, math.log1p(tolerance))


def _long_undone(track: Track, step: Step) -> bool:
    return step.undone_at is not None and step.undone_at < track.tonight - _RECENT_RUNS // 10


def _unconfirmed(candidates: list[Step], steps: Steps, runs: int) -> set[Step]:
    """Rises in the last run alone, on a track that has had half as much and gone back."""
    last = [step for step in candidates if step.first == runs - 1 and step.change > 0]
    by_run = defaultdict(list)
    for _, column, change in steps.spikes:
        if column >= runs - _RECENT_RUNS:
            by_run[column].append(change)
    like = [max(changes) for changes in by_run.values() if 3 * len(changes) >= len(last)]

    def habit(step: Step) -> int:
        """One earlier spike is enough to doubt a small rise in a case or two."""
        return 0 if step.change < _SMALL_RISE and len(last) <= 2 else _HABIT

    return {step for step in last if sum(2 * size > step.change for size in like) > habit(step)}


def _turned_out_spikes(steps: Steps, known: dict[int, list[Step]]) -> Iterator[Step]:
    """Last night's slowdowns that lasted for that one run."""
    for row, column, _ in steps.spikes:
        for step in known.get(row, []):
            if step.first == column and not any(map(step.overlaps, steps.by_row[row])):
                yield replace(step, undone_at=column + 1)


def _classify(
    track: Track, step: Step, steps: Steps, known: dict[int, list[Step]], waiting: bool
) -> tuple[State, Kind] | None:
    was_open = any(map(step.overlaps, known.get(step.row, [])))
    if not track.is_subject(step.row):
        return "past", "slower" if step.change > 0 else "faster"
    if _not_the_code(track, step, steps):
        news = step.change > 0 and step.undone_at is None and not was_open and not waiting
        return "infrastructure" if news else "past", "machine"
    if step.change < 0:
        return "past", "faster"
    if step.undone_at is not None:
        return "fixed" if was_open else "past", "slower"
    if track.runs[-1].whole and track.verdicts[step.row, -1] == ABSENT:
        return "past", "slower"
    last_timed = np.flatnonzero(np.isfinite(track.times[step.row]))[-1]
    if track.timers[step.row, last_timed] != track.timers[step.row, step.first]:
        return "past", "slower"
    return "noted" if waiting else "ongoing", "slower"


def _not_the_code(track: Track, step: Step, steps: Steps) -> bool:
    if step.floor_change / step.change > _FOLLOWED:
        return True
    good, bad = track.runs[step.good], track.runs[step.bad]
    name, case, _ = track.keys[step.row]
    hashes = [
        {track.names.get(k.name, k.name): k.hash for k in r.head.kernels} for r in (good, bad)
    ]
    if good.same_code(bad) and hashes[0].get(name) == hashes[1].get(name):
        return True
    # A kernel that it is timed against, and that did not change, is a control too.
    peers = {k.name for k in bad.head.kernels if k.role == "against" and k.hash}
    peers = {peer for peer in peers if hashes[0].get(peer) == hashes[1].get(peer)}
    rows = (track.rows.get((peer, case, "time"), -1) for peer in peers)
    followed = [
        any(step.overlaps(other) and other.change / step.change > _FOLLOWED for other in found)
        for found in (steps.by_row.get(row, []) for row in rows if row >= 0)
    ]
    return bool(followed) and all(followed)


def _clusters(steps: list[Step]) -> Iterator[list[Step]]:
    """Steps that one commit could explain. Those that are placed most sharply choose it."""
    while steps:
        weights = np.zeros(max(step.bad for step in steps) + 1)
        for step in steps:
            weights[step.good + 1 : step.bad + 1] += 1 / (step.bad - step.good)
            weights[step.first] += 0.01
        column = int(np.argmax(weights))
        yield [step for step in steps if step.good < column <= step.bad]
        steps = [step for step in steps if not step.good < column <= step.bad]


def _event(
    track: Track,
    state: State,
    kind: Kind,
    kernel: str,
    members: list[Step],
    known: dict[int, list[Step]],
) -> Event:
    members.sort(key=lambda step: -abs(step.change))
    goods, bads = [step.good for step in members], [step.bad for step in members]
    good, bad = min(goods), max(bads)
    if len(members) >= _MAJORITY_FROM:
        good, bad = statistics.median_low(goods), statistics.median_high(bads)
    first = min(max(statistics.median_low(step.first for step in members), good + 1), bad)
    reported = any(any(map(step.overlaps, known.get(step.row, []))) for step in members)
    if state == "ongoing" and (not reported or good >= track.tonight - 1):
        state = "new"
    if state == "infrastructure" and bad < track.tonight:
        state = "past"
    change = statistics.median(step.change for step in members)
    title = f"{kernel} {abs(change):.1%} {'slower' if change > 0 else 'faster'}"
    event = Event.at(state, kind, title, track, good, first)
    event.span, event.change = (good, bad), change
    event.rows = list(dict.fromkeys(step.row for step in members))
    if kind == "machine":
        event.title += ", and not by its code"
    if len(members) > 1:
        event.notes.append(f"the largest change is {percent(members[0].change)}")
    if state == "noted":
        event.notes.append("this job has had such runs and gone back, so the next will tell")
    elif first == len(track.runs) - 1:
        event.notes.append("seen in one run so far")
    if kind == "slower" and (undone := members[0].undone_at) is not None:
        event.notes.append(f"back to its earlier time since {track.runs[undone].night}")
    return event


def _of_machines(track: Track, seen: machines.Machines, tolerance: float) -> Iterator[Event]:
    """Each stretch of runs in which a card's controls were slower than they had been."""
    bar = max(tolerance, 4 * seen.reading_noise, 4 * seen.computing_noise)
    timeline = sorted(
        ((column, state) for state in seen.states for column in state.columns), key=lambda e: e[0]
    )
    counts: dict[tuple[str, int], dict[machines.State, int]] = defaultdict(lambda: defaultdict(int))
    stretches: list[tuple[list[int], float, str]] = []
    current: dict[tuple[str, int], list[int] | None] = {}
    for column, state in timeline:
        key = state.card, state.shard
        if own := counts[key]:
            behind = machines.slowness(state, max(own, key=own.__getitem__))
            slow = behind > bar
        else:
            others = [s for s in seen.states if s.shard == state.shard and s.columns[0] < column]
            settled = [other for other in others if not other.disturbance] or others
            behind = min((machines.slowness(state, other) for other in settled), default=0)
            slow = behind > max(bar, _SLOWER_CARD)
        own[state] += 1
        if not slow:
            current[key] = None
        elif stretch := current.get(key):
            stretch.append(column)
        else:
            current[key] = stretch = [column]
            stretches.append((stretch, behind, state.card))

    shown = set()
    for index, (columns, behind, card) in enumerate(stretches):
        passing = {c[0] for c, _, _ in stretches[:index] if len(c) == 1 and c[0] < columns[0]}
        # Which of its runs makes it news.
        telling = columns[1:2] if len(passing) >= _HABIT else columns[:1]
        state_now: State = "past"
        if columns[-1] >= track.tonight and not telling:
            state_now = "noted"
        elif telling and telling[0] >= track.tonight:
            state_now = "infrastructure"
        elif len(columns) == 1:
            continue
        if (columns[0], state_now) in shown:  # By another shard.
            continue
        shown.add((columns[0], state_now))
        title = f"the machine is {math.expm1(behind):.1%} slower, by the floor kernel or its clock"
        event = Event.at(state_now, "machine", title, track, columns[0] - 1, columns[0])
        event.rows = np.flatnonzero(np.isfinite(track.times[:, columns[0]])).tolist()
        event.change = math.expm1(behind)
        event.notes += [f"on the card {card}"] if card else []
        if state_now == "noted":
            event.notes.append("it has been busy before; this run shows only gross slowdowns")
        yield event
