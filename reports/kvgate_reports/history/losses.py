"""What is no longer tested as it was: cases that left, and declarations that were loosened."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from kvgate_reports import declarations
from kvgate_reports.history.events import Event, State
from kvgate_reports.history.runs import ABSENT, CODES, Run
from kvgate_reports.history.tracks import Track
from kvgate_reports.results import EXPLORED

_RAN = CODES["pass"], CODES["fail"], CODES["known_failure"]


def find(track: Track) -> Iterator[Event]:
    yield from _cases(track)
    yield from _unchecked(track)
    yield from _static_declarations(track)
    yield from _queried_declarations(track)


def _event(track: Track, title: str, good: int | None, first: int, rows: list[int]) -> Event:
    state: State = "new" if first >= track.tonight else "ongoing"
    event = Event.at(state, "lost", title, track, good, first)
    event.rows = rows
    return event


def _cases(track: Track) -> Iterator[Event]:
    whole = np.array([run.whole for run in track.runs])
    gone = (track.verdicts == CODES["unsupported"]) | ((track.verdicts == ABSENT) & whole)
    ran = np.isin(track.verdicts, _RAN)
    last_ran = len(track.runs) - 1 - np.argmax(ran[:, ::-1], axis=1)
    gone &= np.arange(len(track.runs)) > last_ran[:, None]
    groups = defaultdict(list)
    for row in np.flatnonzero(ran.any(axis=1) & gone.any(axis=1)).tolist():
        good, first = int(last_ran[row]), int(np.argmax(gone[row]))
        if not track.is_subject(row):
            continue
        if track.verdicts[row, first] == CODES["unsupported"]:
            groups["became unsupported", first].append((good, row))
        elif not _left_for_a_reason(track, row, good, first):
            groups["vanished from the run", first].append((good, row))
    for (title, first), members in groups.items():
        rows = [row for _, row in members]
        reason = track.latest[rows[0]].reason if title == "became unsupported" else ""
        yield _event(track, f"{title}: {reason}" if reason else title, min(members)[0], first, rows)


def _unchecked(track: Track) -> Iterator[Event]:
    said = [{w for part in run.parts.values() for w in part.head.unchecked} for run in track.runs]
    for words in sorted(said[-1]):
        passed = [c for c, run in enumerate(track.runs) if run.whole and words not in said[c]]
        good = passed[-1] if passed else None
        first = next(
            c for c in range(len(said)) if words in said[c] and c > max(passed, default=-1)
        )
        yield _event(track, f"not checked: {words}", good, first, [])


def _left_for_a_reason(track: Track, row: int, good: int, first: int) -> bool:
    record, before, after = track.latest[row], track.runs[good], track.runs[first]
    if before.head.command == "explore" or record.name == EXPLORED:
        return True
    name = track.keys[row].kernel
    old, new = track.subjects_of(before).get(name), track.subjects_of(after).get(name)
    if not (old and new) or record.operator in old.operators.keys() - new.operators.keys():
        return False
    if track.verdicts[row, good] == CODES["fail"]:
        return False  # Dropping a case does not fix it.
    # Covering arrays are built over what a kernel supports, so a new feature redraws them.
    revised = sorted(before.head.suites) != sorted(after.head.suites)
    return revised or declarations.gains_features(old, new, record.operator)


def _loosened(track: Track, column: int, after: Run) -> list[str]:
    """Since the run in that column. Going back to an operator's earlier definition is no loss."""
    before, earlier = track.runs[column], track.runs[:column]
    old, new = track.subjects_of(before), track.subjects_of(after)
    found = [
        f"{operator}: its description, reference or bound changed"
        for operator in declarations.redefined(before.head, after.head)
        if all(r.head.operators.get(operator) != after.head.operators[operator] for r in earlier)
    ]
    for name in sorted(old.keys() & new.keys()):
        if old[name].operators != new[name].operators:
            prefix = f"{name}, " if len(new) > 1 else ""
            changes = declarations.changes(old[name], new[name])
            found += [prefix + words for looser, words in changes if looser]
    return found


def _static_declarations(track: Track) -> Iterator[Event]:
    """Each is open while the latest run is still looser in that way than the one before it was."""
    events: dict[str, int] = {}
    for column, after in enumerate(track.runs[1:], start=1):
        if changes := _loosened(track, column - 1, after):
            still = {_subject(words) for words in _loosened(track, column - 1, track.runs[-1])}
            events |= {words: column for words in changes if _subject(words) in still}
    by_column = defaultdict(list)
    for words, column in events.items():
        by_column[column].append(words)
    for column, (first, *others) in by_column.items():
        event = _event(track, f"loosened declaration: {first}", column - 1, column, [])
        event.notes += others[:10]
        yield event


def _subject(words: str) -> str:
    return words.partition(" went from ")[0].partition(" accepts ")[0]


def _queried_declarations(track: Track) -> Iterator[Event]:
    def judged_by(row: int, column: int) -> dict[str, str]:
        run = track.runs[column]
        kernel = track.subjects_of(run).get(track.keys[row].kernel)
        own = declarations.static(kernel, track.latest[row].operator) if kernel else {}
        return own | run.queried.get(row, {})

    groups = defaultdict(list)
    for row in sorted({row for run in track.runs for row in run.queried}):
        columns = np.flatnonzero(np.isin(track.verdicts[row], _RAN)).tolist()
        found: dict[str, tuple[int, int]] = {}
        for good, first in pairwise(columns if track.is_subject(row) else []):
            old, new = (track.runs[column].queried.get(row, {}) for column in (good, first))
            if old == new:
                continue
            before = judged_by(row, good)
            now = declarations.differences(before, judged_by(row, columns[-1]))
            still = {key for key, looser, _ in now if looser} & (old.keys() | new.keys())
            changes = declarations.differences(before, judged_by(row, first))
            found |= {
                words: (good, first) for key, looser, words in changes if looser and key in still
            }
        for words, (good, first) in found.items():
            groups[words, first].append((good, row))
    for (words, first), members in groups.items():
        title = f"loosened declaration: {words}, through query"
        yield _event(track, title, min(members)[0], first, [row for _, row in members])
