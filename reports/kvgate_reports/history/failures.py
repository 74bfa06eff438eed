"""The life of a failure: new, ongoing, flaky with its rate, fixed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from kvgate_reports.history.events import Event, Flakiness, State
from kvgate_reports.history.runs import ABSENT, CODES, Run
from kvgate_reports.history.tracks import Track
from kvgate_reports.results import EXPLORED

_PASS, _FAIL, _KNOWN = CODES["pass"], CODES["fail"], CODES["known_failure"]
_SOMETIMES, _ALWAYS = re.compile(r"\d+ in \d+ tries"), "every time"
# A flaky failure is over after this many passing nights, or five times its usual gap if more.
QUIET_NIGHTS = 30
_UNLIKELY = 0.001  # The chance of a streak of failures that shows a flaky case to be broken.


@dataclass
class _Life:
    """One way of failing, in one case. Every number is a column of the track."""

    kind: str
    good: int | None
    failures: list[int]
    runs: int = 1
    flaky: bool = False
    always_seen: bool = False  # Some failure of it repeated every time.
    streak: int = 1
    ended: int | None = None
    listed: bool = False  # The known-failures file has taken it over.
    quiet: set[date] = field(default_factory=set)  # The nights of passes since it last failed.
    failing_cards: set[str] = field(default_factory=set)
    passing_cards: set[str] = field(default_factory=set)
    short_lives: int = 0  # Of one run each, that came shortly before this one.
    was_flaky: bool = False


def find(track: Track) -> Iterator[Event]:
    groups, drawn = defaultdict(list), []
    for row in np.flatnonzero((track.verdicts == _FAIL).any(axis=1)).tolist():
        if not track.is_subject(row):
            continue
        if track.latest[row].name == EXPLORED and np.count_nonzero(track.verdicts[row]) == 1:
            drawn.append(row)
            continue
        life = _follow(track, row)
        if state := _state(track, row, life):
            finding = track.last_failure[row].finding
            cause = life.kind, finding.cause if finding else ""
            groups[state, track.keys[row].kernel, cause, life.failures[0], life.flaky].append(
                (row, life)
            )
    for (state, *_), members in groups.items():
        yield _event(track, state, [row for row, _ in members], [life for _, life in members])
    yield from _of_drawn_cases(track, drawn)


def _of_drawn_cases(track: Track, rows: list[int]) -> Iterator[Event]:
    """No later night runs such a case, so its cause stays open until it has long not been met."""
    causes = defaultdict(list)
    for row in rows:
        record = track.last_failure[row]
        cause = (record.finding.kind, record.finding.cause) if record.finding else None
        column = int(np.argmax(track.verdicts[row]))
        causes[record.kernel, record.operator, cause].append((column, row))
    for failures in causes.values():
        night, recent = track.runs[-1].night, []
        for column, row in sorted(failures, reverse=True):
            if (night - track.runs[column].night).days > QUIET_NIGHTS:
                break
            night = track.runs[column].night
            recent.append((column, row))
        if recent:
            first, title = recent[-1][0], track.last_failure[recent[0][1]].why or "failed"
            state: State = "new" if first >= track.tonight else "ongoing"
            event = Event.at(state, "failure", title, track, None, first)
            event.rows = [row for _, row in recent]
            event.notes.append(
                f"on cases drawn for one night, last on {track.runs[recent[0][0]].night};"
                " put one in a suite to see it fixed"
            )
            yield event


def _follow(track: Track, row: int) -> _Life:
    """The latest life. A run in which the case did not run neither starts nor ends one."""
    verdicts = track.verdicts[row]
    life, good = None, None
    for column in np.flatnonzero(np.isin(verdicts, (_PASS, _FAIL, _KNOWN))).tolist():
        if verdicts[column] == _FAIL:
            life, good = _fail(track, row, column, life, good), None
        elif verdicts[column] == _PASS:
            good = column
            if life:
                _pass(track, row, column, life)
        elif life and life.ended is None:
            life.ended, life.listed = column, True
    assert life
    return life


def _fail(track: Track, row: int, column: int, old: _Life | None, good: int | None) -> _Life:
    """`good` is the last pass, if there was one since the last failure."""
    run = track.runs[column]
    (kind, repeats), card = run.failures[row], run.card(row)
    life = _Life(kind, good, [column])
    if old and old.ended is not None and old.kind == kind:
        life.short_lives = _short_lives(old)
        if life.short_lives > 1 or _follows_one_card(old, card):
            old.ended, old.flaky = None, True  # It was not fixed after all.
    if old and old.ended is None:
        if old.kind != kind and not _takes_turns(track, row, old, kind):
            life.good = old.failures[-1] if good is None else good
        elif _has_hardened(old, repeats):
            life.was_flaky = True
        else:
            life = old
            life.failures.append(column)
            life.runs, life.streak, life.quiet = life.runs + 1, life.streak + 1, set()
    if not (life.was_flaky and life is not old):
        passed_before = good is not None and _same_conditions(track.runs[good], run)
        life.flaky |= bool(_SOMETIMES.search(repeats)) or passed_before or _passed_retry(run, row)
    life.always_seen |= repeats == _ALWAYS
    life.failing_cards.add(card)
    return life


def _short_lives(old: _Life) -> int:
    brief = len(old.failures) == 1 and len(old.quiet) < QUIET_NIGHTS and not old.listed
    return old.short_lives + 1 if brief else 0


def _follows_one_card(old: _Life, card: str) -> bool:
    only_others_passed = old.failing_cards == {card} and card not in old.passing_cards
    return bool(card) and only_others_passed and not old.listed


def _passed_retry(run: Run, row: int) -> bool:
    parts = run.parts.values() if run.retried else ()
    return any(row in part.rows and row not in part.failures for part in parts)


def _same_conditions(before: Run, after: Run) -> bool:
    """A new driver or build can break a commit for good."""
    drivers = {run.environment.device.get("driver") for run in (before, after)}
    same_build = before.head.identity == after.head.identity
    return before.same_code(after) and same_build and len(drivers) == 1


def _takes_turns(track: Track, row: int, life: _Life, kind: str) -> bool:
    """A stray write may be a wrong value one night and a crash the next. Each is news once."""
    first = max(life.failures[0] - QUIET_NIGHTS, 0)
    earlier = (run.failures.get(row) for run in track.runs[first : life.failures[-1] + 1])
    return any(failure and failure.kind == kind for failure in earlier)


def _has_hardened(life: _Life, repeats: str) -> bool:
    """Has a case that failed now and then begun to fail for good?"""
    if not life.flaky or life.runs == len(life.failures):
        return False
    if repeats == _ALWAYS and not life.always_seen and len(life.failures) > 2:
        return True
    rate = (len(life.failures) - life.streak + 1) / (life.runs - life.streak + 1)
    return not _SOMETIMES.search(repeats) and rate ** (life.streak + 1) < _UNLIKELY


def _pass(track: Track, row: int, column: int, life: _Life) -> None:
    run = track.runs[column]
    life.runs, life.streak = life.runs + 1, 0
    life.passing_cards.add(run.card(row))
    last = track.runs[life.failures[-1]]
    # With no commit to go by, a pass on the same night and with the same files is a retry.
    unchanged = run.same_code(last) or (
        not run.environment.commit
        and run.night == last.night
        and run.head.kernels == last.head.kernels
    )
    if unchanged:
        life.flaky |= life.ended is None
        return
    life.quiet.add(run.night)
    nights = (last.night - track.runs[life.failures[0]].night).days
    enough = max(QUIET_NIGHTS, 5 * nights / max(len(life.failures) - 1, 1))
    if life.ended is None and (not life.flaky or len(life.quiet) >= enough):
        life.ended = column


def _state(track: Track, row: int, life: _Life) -> State | None:
    if life.ended is not None:
        return "fixed" if life.ended >= track.tonight and not life.listed else None
    if life.failures[0] >= track.tonight:
        return "new"
    if track.verdicts[row, -1] == ABSENT and track.runs[-1].whole:
        return None  # It counts among the lost cases.
    return "flaky" if life.flaky and life.failures[-1] < track.tonight else "ongoing"


def _event(track: Track, state: State, rows: list[int], lives: list[_Life]) -> Event:
    life, title = lives[0], track.last_failure[rows[0]].why or "failed"
    goods = [each.good for each in lives if each.good is not None]
    # Runs that passed by luck prove nothing, so a flaky failure has no last good commit.
    good = min(goods) if goods and not life.flaky and not life.was_flaky else None
    event = Event.at(state, "failure", title, track, good, life.failures[0])
    event.rows = rows
    if life.was_flaky:
        event.notes.append("it was flaky, and now fails every time")
    if life.flaky:
        last = track.runs[life.failures[-1]].night
        event.flakiness = Flakiness(len(life.failures), life.runs, last)
        event.notes.append(
            f"flaky: it failed {len(life.failures):,} of {life.runs:,} runs"
            f" ({len(life.failures) / life.runs:.0%}), last on {last}"
        )
        if len(life.failures) > 1 and len(life.failing_cards) == 1:
            (card,) = life.failing_cards
            if card and life.passing_cards and card not in life.passing_cards:
                event.notes.append(f"only on the card {card}, which may be faulty")
    return event
