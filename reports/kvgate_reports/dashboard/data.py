"""What the pages show, as plain values. static/*.js reads these shapes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kvgate_reports import environment
from kvgate_reports.dashboard import trends
from kvgate_reports.history import wording
from kvgate_reports.history.events import Event
from kvgate_reports.history.links import web_address
from kvgate_reports.history.review import Review
from kvgate_reports.history.runs import ABSENT
from kvgate_reports.history.tracks import History, Track
from kvgate_reports.results import Environment

Json = dict[str, object]
CHUNK = 50  # Series in one file; a case's page loads only its own.
_SPARK_RUNS = 60


def overview(history: History, review: Review) -> Json:
    """All that the first screen needs, and no more."""
    numbers = {id(track): number for number, track in enumerate(history.tracks)}
    return {
        "night": review.night,
        "headline": wording.headline(review),
        "skipped": history.skipped,
        "chunk": CHUNK,
        "tracks": [_track_summary(track) for track in history.tracks],
        "trends": trends.panels(history),
        "events": [_event(review, event, numbers[id(event.track)]) for event in review.events],
    }


def _track_summary(track: Track) -> Json:
    last = track.runs[-1]
    subjects = [row for row in range(len(track.keys)) if track.is_subject(row)]
    return {
        "device": track.device,
        "kernel": track.kernel,
        "job": track.job,
        "runs": len(track.runs),
        "last": last.night,
        "commit": last.environment.commit,
        "driver": last.environment.device.get("driver", ""),
        "counts": np.bincount(track.verdicts[subjects, -1], minlength=6).tolist(),
        "timed": bool(np.isfinite(track.times[:, -1]).any()),
    }


def _event(review: Review, event: Event, number: int) -> Json:
    track = event.track
    entry: Json = {
        "state": event.state,
        "kind": event.kind,
        "title": event.title,
        "track": number,
        "since": event.since,
        "where": wording.where(event),
        "commits": wording.commits(event),
        "commitsUrl": review.repository.commits(*event.commits),
        "link": web_address(event.link),
        "again": wording.again(event),
        "bisect": wording.bisect(event),
        "notes": event.notes,
        "rows": event.rows,
        "shared": event.shared,
        "column": event.first,
        "first": track.keys[event.rows[0]] if event.rows else None,
    }
    if event.kind == "failure":
        entry["finding"] = track.last_failure[event.rows[0]].finding
    elif event.kind in ("slower", "faster", "machine") and event.state != "past" and event.span:
        start = max(min(len(track.runs) - _SPARK_RUNS, event.span[1] - _SPARK_RUNS // 4), 0)
        times, reads = track.times[event.rows[0], start:], track.reads[event.rows[0], start:]
        # Over the floor kernel's, a busy night does not dwarf a step in the code.
        relative = event.kind != "machine" and np.isfinite(reads).any()
        entry["spark"] = _figures(times / reads if relative else times)
    return entry


def latest(track: Track) -> Json:
    """The runs of a track, and each key's latest record."""
    rows = []
    for key, record, now in zip(track.keys, track.latest, track.verdicts[:, -1], strict=True):
        row: Json = {**key._asdict(), "verdict": record.verdict, "device": record.device}
        optional = {"name": record.name, "why": record.why, "share": record.bound_share}
        row |= {name: value for name, value in optional.items() if value}
        if now == ABSENT:
            row["gone"] = True
        if t := record.timed:
            row |= {"us": t.median_us, "floor": t.floor_us, "read": t.read_us, "math": t.math_us}
            row |= {"bytes": t.bytes, "flops": t.flops, "timer": t.timer}
        rows.append(row)
    cards = _card_numbers(track)
    runs: list[Json] = []
    before: dict[str, Environment] = {}
    for column, run in enumerate(track.runs):
        # In a pool, a change is one since that card's own last run.
        old = before.get(run.environment.card) or track.runs[max(column - 1, 0)].environment
        before[run.environment.card] = run.environment
        runs.append(
            {
                "started": run.head.started,
                "commit": run.environment.commit,
                "card": cards[run.environment.card],
                "changes": environment.changes(old, run.environment),
            }
        )
    given = {kernel.name: kernel.given for kernel in track.runs[-1].head.kernels}
    return {
        "rows": rows,
        "runs": runs,
        "defaults": track.defaults,
        "given": given,
        "cards": [*cards],
    }


def _card_numbers(track: Track) -> dict[str, int]:
    cards = (part.head.environment.card for run in track.runs for part in run.parts.values())
    return {card: number for number, card in enumerate(dict.fromkeys(cards))}


def _cards_of_shards(track: Track) -> NDArray[np.int32] | None:
    """For each cell; nothing if every run had one card."""
    if all(len({p.head.environment.card for p in r.parts.values()}) == 1 for r in track.runs):
        return None
    numbers, table = _card_numbers(track), np.zeros(track.times.shape, np.int32)
    for column, run in enumerate(track.runs):
        for part in run.parts.values():
            table[part.rows, column] = numbers[part.head.environment.card]
    return table


def series(track: Track) -> Iterator[list[Json]]:
    """Each key's history, in chunks."""
    cards = _cards_of_shards(track)
    for first in range(0, len(track.keys), CHUNK):
        chunk = []
        for row in range(first, min(first + CHUNK, len(track.keys))):
            entry: Json = {"verdicts": (track.verdicts[row] + ord("0")).tobytes().decode()}
            if np.isfinite(track.times[row]).any():
                entry |= {"us": _figures(track.times[row]), "read": _figures(track.reads[row])}
                entry |= {} if cards is None else {"cards": cards[row].tolist()}
            chunk.append(entry)
        yield chunk


def _figures(times: NDArray[np.float32]) -> object:
    """To the nanosecond. NaN becomes null in JSON."""
    return np.round(times.astype(np.float64), 3).tolist()
