"""Something that happened in a history."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from kvgate_reports.history.tracks import Track

State = Literal[
    "new", "ongoing", "infrastructure", "flaky", "noted", "fixed", "acknowledged", "past"
]
Kind = Literal["failure", "lost", "slower", "faster", "machine", "missing"]
OPEN: tuple[State, ...] = ("new", "ongoing", "flaky")


@dataclass(frozen=True)
class Flakiness:
    failures: int
    runs: int  # Since the first failure.
    last: date


@dataclass
class Event:
    state: State
    kind: Kind
    title: str
    track: Track
    since: date
    rows: list[int] = field(default_factory=list)  # The worst first.
    first: int | None = None  # The column of the run in which it began, or most likely did.
    span: tuple[int | None, int] | None = None  # Columns of the last good and first bad run.
    notes: list[str] = field(default_factory=list)
    shared: dict[str, str] = field(default_factory=dict)
    change: float | None = None
    flakiness: Flakiness | None = None
    link: str = ""  # From its acknowledgement.

    @classmethod
    def at(
        cls, state: State, kind: Kind, title: str, track: Track, good: int | None, first: int
    ) -> "Event":
        return cls(state, kind, title, track, track.runs[first].night, [], first, (good, first))

    @property
    def commits(self) -> tuple[str, str]:
        """The last good and the first bad one; empty where not known."""
        good, bad = (
            "" if column is None else self.track.runs[column].environment.commit
            for column in self.span or (None, None)
        )
        return good, bad

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(self.track.keys[row].case for row in self.rows))
