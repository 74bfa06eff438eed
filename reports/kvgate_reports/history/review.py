"""Every event of a history, as of one night."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import get_args

import numpy as np

from kvgate_reports import cases, environment
from kvgate_reports.history import acknowledgements, failures, losses, schedule, slowdowns
from kvgate_reports.history.events import Event, Kind, State
from kvgate_reports.history.links import Repository
from kvgate_reports.history.runs import ABSENT, CODES
from kvgate_reports.history.tracks import History
from kvgate_reports.text import some

# With no night given, runs that started this long before the latest are an earlier night's.
_ONE_NIGHT = timedelta(hours=18)
_OLD_NEWS: dict[State, State] = {
    "new": "ongoing",
    "fixed": "past",
    "noted": "past",
    "infrastructure": "past",
}


@dataclass(frozen=True)
class Review:
    night: date  # The last date on which a run was due.
    events: list[Event]  # The most urgent first.
    skipped: list[str]
    repository: Repository


def review(history: History, night: date | None, tolerance: float, links: Repository) -> Review:
    if night:
        dusk = datetime.combine(night, time(), UTC)
    else:
        dusk = max(track.runs[-1].head.started for track in history.tracks) - _ONE_NIGHT
        # Today's run may be still to come, unless some job has made it.
        night = max(datetime.now(UTC).date() - timedelta(days=1), history.last_night)
    events: list[Event] = []
    for track in history.tracks:
        found = [*failures.find(track), *losses.find(track), *slowdowns.find(track, tolerance)]
        if track.runs[-1].head.started < dusk:
            for event in found:
                event.state = _OLD_NEWS.get(event.state, event.state)
        events += found
    _know_across_models(events)
    events += schedule.find(history, night)
    events = acknowledgements.apply(events, history.acknowledgements)
    for event in events:
        _explain(event)
    states, kinds = get_args(State), get_args(Kind)
    events.sort(key=lambda e: (-e.since.toordinal(), kinds.index(e.kind), -len(e.rows)))
    events.sort(key=lambda event: states.index(event.state))
    return Review(night, events, history.skipped, links)


def _know_across_models(events: list[Event]) -> None:
    """What one model of a pool has reported is no news when the job next lands on another."""
    for event in (event for event in events if event.state == "new" and event.span):
        assert event.span
        good = event.span[0]
        after = event.track.runs[good].night if good is not None else date.min
        for other in events:
            if (
                other.state in ("ongoing", "flaky")
                and other.track is not event.track
                and (other.track.kernel, other.track.job) == (event.track.kernel, event.track.job)
                and other.kind == event.kind
                and after < other.since < event.since
                and (
                    set(event.cases) <= set(other.cases)
                    if event.rows
                    else other.title == event.title
                )
            ):
                event.state = "ongoing"
                event.notes.append(f"known since {other.since} on {other.track.device}")
                break


def _explain(event: Event) -> None:
    if not event.span or event.first is None:
        return
    track, (good, bad) = event.track, event.span
    if event.kind in ("failure", "lost") and event.rows and len(track.subjects) > 1:
        event.notes.append(f"in {some(sorted({track.keys[row].kernel for row in event.rows}))}")
    if len(event.rows) > 1:
        ran = ~np.isin(track.verdicts[:, event.first], (ABSENT, CODES["unsupported"]))
        among = {track.keys[row].case for row in np.flatnonzero(ran).tolist()}
        event.shared = cases.shared_axes(event.cases, among, track.defaults)
    if good is None:
        return
    before, after = track.runs[good], track.runs[bad]
    changes = environment.changes(before.environment, after.environment)
    if (
        event.change
        and event.kind != "machine"
        and before.environment.card != after.environment.card
    ):
        changes = [words for words in changes if "vbios" not in words and "card" not in words]
        changes.append("on another card, which is allowed for")
    event.notes += changes
    if before.same_code(after):
        event.notes.append("the commit did not change")
    names = [{kernel.name for kernel in run.head.subjects} for run in (before, after)]
    if len(old := names[0] - names[1]) == len(new := names[1] - names[0]) == 1:
        event.notes.append(f"the kernel {old.pop()} became {new.pop()}")
