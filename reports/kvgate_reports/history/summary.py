"""The nightly summary: text, Markdown, JSON and an exit status."""

from collections.abc import Iterator
from typing import get_args

from kvgate_reports import text
from kvgate_reports.history import wording
from kvgate_reports.history.events import Event, State
from kvgate_reports.history.links import web_address
from kvgate_reports.history.review import Review
from kvgate_reports.status import Status

_SHOWN = 20  # Events of each state.
_LONGEST_LINE = 500


def status(review: Review) -> Status:
    states = {event.state for event in review.events}
    if "new" in states:
        return Status.FINDING
    if review.skipped:
        return Status.BAD_INPUT
    if "infrastructure" in states:
        return Status.COULD_NOT_RUN
    return Status.ONGOING if "ongoing" in states else Status.PASSED


def details(review: Review, event: Event) -> Iterator[tuple[str, str]]:
    """The lines under an event's title, each with the address that it links to, if any."""
    quiet = event.state in ("fixed", "acknowledged") or event.kind == "machine"
    again, bisect = "" if quiet else wording.again(event), wording.bisect(event)
    lines = [
        (wording.where(event), ""),
        (event.track.title, ""),
        (wording.commits(event), review.repository.commits(*event.commits)),
        *((note[:_LONGEST_LINE], "") for note in event.notes),
        (event.link and "see", web_address(event.link)),
        (again and f"again:  {again}", ""),
        (bisect and f"bisect: {bisect}", ""),
    ]
    return (line for line in lines if line[0])


def _sections(events: list[Event]) -> list[tuple[str, list[Event]]]:
    by_state = [(s, [e for e in events if e.state == s]) for s in get_args(State) if s != "past"]
    return [(state, members) for state, members in by_state if members]


def terminal(review: Review) -> str:
    lines = []
    for state, members in _sections(review.events):
        for event in members[:_SHOWN]:
            lines.append(f"{state.upper()}  since {event.since}  {event.title}")
            lines += [f"    {line}  {url}".rstrip() for line, url in details(review, event)]
            lines.append("")
        if len(members) > _SHOWN:
            lines += [f"and {len(members) - _SHOWN:,} more {state}", ""]
    lines.append(f"Night of {review.night}: {wording.headline(review)}")
    return "".join(text.plain(line) + "\n" for line in lines)


def markdown(review: Review) -> str:
    lines = [f"### Night of {review.night}: {wording.headline(review)}"]
    for state, members in _sections(review.events):
        lines += ["", f"#### {state.capitalize()}", ""]
        for event in members[:_SHOWN]:
            lines.append(f"- Since {event.since}: {text.markdown(event.title[:_LONGEST_LINE])}")
            for line, url in details(review, event):
                code = text.markdown(line)
                lines.append(f"  - [{code}]({url})" if url else f"  - {code}")
        if len(members) > _SHOWN:
            lines.append(f"- and {len(members) - _SHOWN:,} more")
    if review.skipped:
        lines += ["", "#### Unreadable files", ""]
        lines += [f"- {text.markdown(problem)}" for problem in review.skipped[:_SHOWN]]
    return "\n".join([*lines, ""])


def document(review: Review) -> dict[str, object]:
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
            "commits_url": review.repository.commits(*event.commits),
            "change": event.change,
            "flaky": event.flakiness,
            "shared": event.shared,
            "notes": event.notes,
            "link": event.link,
            "again": wording.again(event),
            "bisect": wording.bisect(event),
            "cases": event.cases,
        }
        for event in review.events
    ]
    return {"night": review.night, "skipped": review.skipped, "events": entries}
