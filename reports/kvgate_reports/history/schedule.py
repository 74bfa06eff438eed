"""Runs that should have happened and did not, or not in full."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import pairwise

import numpy as np

from kvgate_reports.history.events import Event
from kvgate_reports.history.runs import ABSENT, CODES
from kvgate_reports.history.tracks import History, Track
from kvgate_reports.text import count, some

_RECENT_NIGHTS = 29
_WEEK = 7


def pools(history: History) -> list[list[Track]]:
    """Models that take turns at a job are one pool; those that each run it are not."""
    families: dict[tuple[str, str], list[list[Track]]] = defaultdict(list)
    for track in history.tracks:
        family = families[track.kernel, track.job]
        nights = _nights([track])
        for pool in family:
            others = _nights(pool)
            if 4 * len(set(nights) & set(others)) < min(len(nights), len(others)):
                pool.append(track)
                break
        else:
            family.append([track])
    return [pool for family in families.values() for pool in family]


def find(history: History, tonight: date) -> Iterator[Event]:
    for pool in pools(history):
        yield from _of_pool(max(pool, key=lambda t: t.runs[-1].head.started), pool, tonight)
    for start in history.false_starts:
        names = {kernel.name for kernel in start.subjects}
        tracks = [
            track
            for track in history.tracks
            if track.runs[-1].head.command == start.command
            and (not start.suites or track.job == start.job)
            and (not names or names & track.subjects)
        ] or history.tracks
        track = min(tracks, key=lambda track: track.runs[-1].head.started)
        night = start.started.date()
        if night >= min(tonight, history.last_night) and start.started > max(
            (t.runs[-1].head.started for t in tracks if t.job == start.job),
            default=start.started - timedelta(days=1),
        ):
            title = f"a run of {start.command} did not happen: {start.error}"
            yield Event("infrastructure", "missing", title, track, night)


def _nights(tracks: list[Track]) -> list[date]:
    return sorted({run.night for track in tracks for run in track.runs})


def _next_due(nights: list[date]) -> date:
    """After the usual gap, and not on a day of the week that the job has always left out."""
    recent = nights[-_RECENT_NIGHTS:]
    gaps = [b - a for a, b in pairwise(recent)]
    # A job that has run only once or twice is taken as nightly.
    period = statistics.median_low(gaps) if len(gaps) > 1 else timedelta(days=1)
    due = nights[-1] + period
    days = {night.weekday() for night in recent}
    if (recent[-1] - recent[0]).days > 2 * _WEEK and period.days < _WEEK:
        while due.weekday() not in days:
            due += timedelta(days=1)
    return due


def _of_pool(track: Track, pool: list[Track], tonight: date) -> Iterator[Event]:
    """`track` is the one that ran last."""

    def missing(title: str, since: date) -> Event:
        return Event("infrastructure", "missing", title, track, since)

    run, nights = track.runs[-1], _nights(pool)
    if (due := _next_due(nights)) <= tonight:
        yield missing(f"no run since {run.night}", due)
        return
    if len(nights) > 3 and run.night >= tonight:
        due = _next_due(nights[:-1])
        if _next_due([*nights[:-1], due]) <= run.night:
            yield missing(f"no run between {nights[-2]} and {run.night}", due)
    if shards := run.missing_shards:
        yield missing(f"missing shard {some(shards)} of {run.head.shard.count}", run.night)
    if run.interrupted:
        yield missing("the run was interrupted", run.night)
    verdicts = track.verdicts[:, -1]
    if rows := np.flatnonzero(verdicts == CODES["not_run"]).tolist():
        reason = track.latest[rows[0]].reason
        event = missing(f"{count(len(rows), 'case')} did not run: {reason}", run.night)
        event.rows = rows
        yield event
    elif np.isin(verdicts, (ABSENT, CODES["unsupported"])).all():
        yield missing("no case ran", run.night)
