"""The nightly summary: text, Markdown, JSON and an exit status."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from typing import get_args

from kvgate_reports import text
from kvgate_reports.history.events import Event, State
from kvgate_reports.history.tracks import History
from kvgate_reports.status import Status

_SHOWN = 20  # Events of each state.


def last_due_night(history: History) -> date:
    """Today's run may be still to come, unless some job has made it."""
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    return max(yesterday, *(track.runs[-1].night for track in history.tracks))


def status(events: list[Event], skipped: list[str]) -> Status:
    states = {event.state for event in events}
    if "new" in states:
        return Status.FINDING
    if skipped:
        return Status.BAD_INPUT
    if "infrastructure" in states:
        return Status.COULD_NOT_RUN
    return Status.ONGOING if "ongoing" in states else Status.PASSED


def headline(events: list[Event], skipped: list[str]) -> str:
    counts = Counter(event.state for event in events)
    parts = [f"{counts[s]:,} {s}" for s in get_args(State) if counts[s] and s != "past"]
    parts += [text.count(len(skipped), "unreadable file")] if skipped else []
    return ", ".join(parts) or "no trouble"


def where(event: Event) -> str:
    distinct = list(dict.fromkeys(event.track.keys[row].case for row in event.rows))
    if len(distinct) < 2:
        return "".join(distinct)
    shared = ", ".join(f"{axis}={value}" for axis, value in event.shared.items())
    return text.count(len(distinct), "case") + (f", all with {shared}" if shared else "")


def commit_range(event: Event) -> str:
    good, bad = (commit[:12] for commit in event.commits)
    return f"{good}..{bad}" if good and bad and good != bad else bad


def _again(event: Event) -> str:
    if event.kind != "failure" or event.state == "fixed":
        return ""
    finding = event.track.last_failure[event.rows[0]].finding
    return finding.again if finding else ""


def _details(event: Event) -> list[str]:
    commits, again = commit_range(event), _again(event)
    lines = [where(event), event.track.title, commits and f"commits {commits}", *event.notes]
    return [line for line in (*lines, again and f"again:  {again}") if line]


def _sections(events: list[Event]) -> list[tuple[str, list[Event]]]:
    by_state = [(s, [e for e in events if e.state == s]) for s in get_args(State) if s != "past"]
    return [(state, members) for state, members in by_state if members]


def terminal(events: list[Event], skipped: list[str], night: date) -> str:
    lines = []
    for state, members in _sections(events):
        for event in members[:_SHOWN]:
            lines.append(f"{state.upper()}  since {event.since}  {event.title}")
            lines += [*(f"    {line}" for line in _details(event)), ""]
        if len(members) > _SHOWN:
            lines += [f"and {len(members) - _SHOWN:,} more {state}", ""]
    lines.append(f"Night of {night}: {headline(events, skipped)}")
    return "".join(text.plain(line) + "\n" for line in lines)


def markdown(events: list[Event], skipped: list[str], night: date) -> str:
    lines = [f"### Night of {night}: {headline(events, skipped)}"]
    for state, members in _sections(events):
        lines += ["", f"#### {state.capitalize()}", ""]
        for event in members[:_SHOWN]:
            lines.append(f"- Since {event.since}: {text.markdown(event.title)}")
            lines += [f"  - {text.markdown(line)}" for line in _details(event)]
        if len(members) > _SHOWN:
            lines.append(f"- and {len(members) - _SHOWN:,} more")
    if skipped:
        lines += ["", "#### Unreadable files", "", *(f"- {text.markdown(s)}" for s in skipped)]
    return "\n".join([*lines, ""])


def document(events: list[Event], skipped: list[str], night: date) -> dict[str, object]:
    entries = [
        {
            "state": event.state,
            "kind": event.kind,
            "title": event.title,
            "since": event.since,
            "device": event.track.device,
            "kernel": event.track.kernel,
            "job": event.track.job,
            "good_commit": event.commits[0],
            "bad_commit": event.commits[1],
            "shared": event.shared,
            "notes": event.notes,
            "cases": list(dict.fromkeys(event.track.keys[row].case for row in event.rows)),
        }
        for event in events
    ]
    return {"night": night, "skipped": skipped, "events": entries}
