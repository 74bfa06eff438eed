"""Which events people have accepted."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from kvgate_reports import cases
from kvgate_reports.history.events import OPEN, Event
from kvgate_reports.history.store import Acknowledgement

# A step may move by this many runs as more of them come in.
_SLACK = 2


def apply(events: list[Event], entries: list[Acknowledgement]) -> list[Event]:
    """Splits the accepted cases off each open event."""
    for entry in entries:
        meant = {id(event) for event in _meant(events, entry)}
        events = [
            part
            for event in events
            for part in (_split(event, entry) if id(event) in meant else [event])
        ]
    return events


def _meant(events: list[Event], entry: Acknowledgement) -> list[Event]:
    """Those of its date; failing that, the nearest step. One that has ended still takes it."""
    near = [
        (distance, event)
        for event in events
        if event.kind in entry.kinds
        and (_rows(event, entry) or (not event.rows and _covers_track(event, entry)))
        and (distance := _distance(event, entry)) is not None
    ]
    least = min((distance for distance, _ in near), default=0)
    return [
        event
        for distance, event in near
        if distance == least and event.state in (*OPEN, "infrastructure")
    ]


def _distance(event: Event, entry: Acknowledgement) -> int | None:
    if event.since == entry.night:
        return 0
    if event.kind != "slower" or not event.span or event.span[0] is None:
        return None
    nights, (good, bad) = [run.night for run in event.track.runs], event.span
    assert good is not None
    if nights[good + 1] <= entry.night <= nights[bad]:
        return 1
    if event.state == "new" and nights[good] >= entry.night:
        return None  # It came after what was accepted.
    window = nights[max(good + 1 - _SLACK, 0) : bad + _SLACK + 1]
    return 1 + abs((event.since - entry.night).days) if entry.night in window else None


def _covers_track(event: Event, entry: Acknowledgement) -> bool:
    kernels = [*event.track.kernel.split(), *event.track.names]
    return (
        entry.cases == "*"
        and fnmatchcase(event.track.device, entry.device)
        and any(fnmatchcase(kernel, entry.kernel) for kernel in kernels)
    )


def _rows(event: Event, entry: Acknowledgement) -> list[int]:
    track = event.track
    kernels = {key.kernel for key in (track.keys[row] for row in event.rows)}
    kernels = {name for name in kernels if fnmatchcase(name, entry.kernel)}
    kernels |= {new for old, new in track.names.items() if fnmatchcase(old, entry.kernel)}
    return [
        row
        for row in (event.rows if fnmatchcase(track.device, entry.device) else [])
        if track.keys[row].kernel in kernels
        and cases.matches(entry.cases, track.keys[row].case, track.latest[row].name)
    ]


def _split(event: Event, entry: Acknowledgement) -> Iterator[Event]:
    taken = _rows(event, entry)
    yield replace(event, state="acknowledged", rows=taken, notes=[entry.reason], link=entry.link)
    if left := [row for row in event.rows if row not in set(taken)]:
        yield replace(event, rows=left, notes=list(event.notes))
