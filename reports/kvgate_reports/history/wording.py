"""What the summary, the messages and the site say of an event."""

import shlex
from collections import Counter
from typing import get_args

from kvgate_reports import text
from kvgate_reports.history.events import OPEN, Event, State
from kvgate_reports.history.review import Review


def headline(review: Review) -> str:
    counts = Counter(event.state for event in review.events)
    parts = [f"{counts[s]:,} {s}" for s in get_args(State) if counts[s] and s != "past"]
    parts += [text.count(len(review.skipped), "unreadable file")] if review.skipped else []
    return ", ".join(parts) or "no trouble"


def where(event: Event) -> str:
    if len(event.cases) < 2:
        return "".join(event.cases)
    shared = ", ".join(f"{axis}={value}" for axis, value in event.shared.items())
    return text.count(len(event.cases), "case") + (f", all with {shared}" if shared else "")


def commits(event: Event) -> str:
    """The range that holds the cause. A lone commit is only where it was first seen."""
    if event.kind == "machine":
        return ""
    good, bad = (commit[:12] for commit in event.commits)
    return (
        f"commits {good}..{bad}" if good and bad and good != bad else bad and f"first seen at {bad}"
    )


def again(event: Event) -> str:
    """The command that repeats its worst case."""
    if not event.rows:
        return ""
    track, row = event.track, event.rows[0]
    record = track.last_failure[row] if event.kind == "failure" else track.latest[row]
    if event.kind == "failure" and record.finding and record.finding.again:
        return record.finding.again
    name = track.keys[row].kernel
    given = next((k.given for k in track.runs[-1].head.kernels if k.name == name), "") or name
    words = [record.case, "--kernel", given, "--device", record.device]
    if record.check == "time":
        return shlex.join(["kvgate", "bench", *words])
    return shlex.join(["kvgate", "check", *words, "--check", record.check])


def bisect(event: Event) -> str:
    """The command that finds the commit within its range."""
    good, bad = event.commits
    if not (good and bad and good != bad and event.rows and event.state in OPEN):
        return ""
    _, case, check = event.track.keys[event.rows[0]]
    if event.kind not in ("failure", "slower"):
        return ""
    return shlex.join(["kvgate-jobs/bisect.sh", good, bad, case, *[check] * (check != "time")])
