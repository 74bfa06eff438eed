"""What changed in the verdicts, the set of cases, the declarations and the machine."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kvgate_reports import declarations, environment
from kvgate_reports.compare.pairs import Pair
from kvgate_reports.results import EXPLORED, Record

Level = Literal["fail", "error", "warning", "note"]
_FAILING = ("fail", "known_failure")
_GUARDS = ("pages", "canary", "none")
# An error that grows this many times is no longer the base's failure.
_FAR_WORSE = 10


@dataclass(frozen=True)
class Change:
    level: Level  # An error is something that could not run.
    what: str  # Always our own words; `detail` may be anybody's.
    detail: str = ""
    record: Record | None = None


def changes(pair: Pair) -> Iterator[Change]:
    yield from _of_runs(pair)
    for looser, detail in declarations.changes(pair.base.kernel, pair.new.kernel):
        yield _of_declaration(looser, detail)
    for operator in declarations.redefined(pair.base.run, pair.new.run):
        yield _of_declaration(True, f"{operator}: its description, reference or bound changed")
    yield from _of_queries(pair)
    for key, record in pair.new.records.items():
        if change := _of_record(pair, pair.base.records.get(key), record):
            yield change
    added = {
        (record.operator, record.check)
        for key, record in pair.new.records.items()
        if key not in pair.base.records and record.verdict == "pass"
    }
    for key, record in pair.base.records.items():
        if key not in pair.new.records and record.verdict not in ("unsupported", "not_run"):
            yield _vanished(pair, record, (record.operator, record.check) in added)


def _of_declaration(looser: bool, detail: str, record: Record | None = None) -> Change:
    if looser:
        return Change("fail", "loosened declaration", detail, record)
    return Change("note", "changed declaration", detail, record)


def _of_queries(pair: Pair) -> Iterator[Change]:
    """What `query` changed for single cases."""
    queried = {
        (record.operator, *entry)
        for record in pair.base.records.values()
        for entry in (record.declaration or {}).items()
    }
    for key, new in pair.new.records.items():
        if new.verdict not in ("pass", *_FAILING) or new.operator not in pair.base.kernel.operators:
            continue
        after = declarations.judged_by(pair.new.kernel, new)
        old = pair.base.records.get(key)
        if old and old.verdict in ("pass", *_FAILING):
            before = declarations.judged_by(pair.base.kernel, old)
            names = {*(old.declaration or {}), *(new.declaration or {})}
        else:  # A case that the base did not run may ask for whatever one of the base's did.
            before = declarations.static(pair.base.kernel, new.operator)
            names = {k for k in new.declaration or {} if (new.operator, k, after[k]) not in queried}
        for name, looser, words in declarations.differences(before, after) if names else ():
            if name in names:
                yield _of_declaration(looser, f"{new.operator}: {words}, through query", new)


def _of_runs(pair: Pair) -> Iterator[Change]:
    base, new = pair.base.run, pair.new.run
    if not new.complete:
        yield Change("error", "the new run was interrupted or lacks a shard")
    passed = [key for key, record in pair.new.records.items() if record.verdict == "pass"]
    if pair.added:
        yield Change("note", "a new kernel", pair.new.kernel.name)
        if not passed:
            yield Change("error", "no case passes")
    elif not any(
        key in pair.base.records and pair.base.records[key].verdict in ("pass", *_FAILING)
        for key in passed
    ):
        yield Change("error", "no case that the base ran passes")
    for words in new.unchecked:
        known = words in base.unchecked and not pair.interleaved
        yield Change("warning" if known else "error", "not checked", words)
    if pair.interleaved:
        return
    if not base.complete:
        yield Change("error", "the base run was interrupted or lacks a shard")
    if base.environment.model != new.environment.model:
        models = f"{base.environment.model}, then {new.environment.model}"
        yield Change("warning", "different devices", models)
    for detail in environment.changes(base.environment, new.environment):
        yield Change("warning", "the machine changed", detail)
    if base.guard in _GUARDS and new.guard in _GUARDS[_GUARDS.index(base.guard) + 1 :]:
        yield Change("error", "weaker guards", f"{base.guard}, then {new.guard}")
    if _suite_revised(pair):
        versions = (", ".join(f"{s.name} v{s.version}" for s in run.suites) for run in (base, new))
        yield Change("note", "the suite was revised", ", then ".join(versions))


def _suite_revised(pair: Pair) -> bool:
    """The same suites, in another version."""
    before, after = sorted(pair.base.run.suites), sorted(pair.new.run.suites)
    return before != after and [s.name for s in before] == [s.name for s in after]


def _explored(command: str, record: Record) -> bool:
    return command == "explore" or record.name == EXPLORED


def _of_record(pair: Pair, old: Record | None, new: Record) -> Change | None:
    was = old.verdict if old else None
    if new.verdict == "fail":
        if old and was in _FAILING:
            if _fails_otherwise(old, new):
                return Change("fail", "fails in another way", new.why, new)
            return Change("warning", "still failing", new.why, new)
        what = "new failure" if old or pair.added else "fails a case that the base never met"
        return Change("fail", what, new.why, new)
    if new.verdict == "not_run":
        return Change("error", "did not run", new.why, new)
    if new.verdict == "unsupported" and was in ("pass", *_FAILING):
        return Change("fail", "became unsupported", new.why, new)
    if new.verdict == "known_failure" and was == "pass":
        return Change("warning", "newly listed as a known failure", new.why, new)
    if new.verdict == "pass" and was in _FAILING:
        return Change("note", "fixed", "", new)
    if old and was == "not_run" and new.verdict != "pass":
        return Change("error", "the base did not run", old.why, new)
    return _of_timing(old, new) if old else None


def _fails_otherwise(old: Record, new: Record) -> bool:
    if old.finding and new.finding and old.finding.kind != new.finding.kind:
        return True
    return bool(old.bound_share and (new.bound_share or 0) > _FAR_WORSE * max(old.bound_share, 1))


def _of_timing(old: Record, new: Record) -> Change | None:
    if new.timed and old.verdict == "not_run":
        return Change("error", "the base did not run", old.why, new)
    if old.verdict == new.verdict == "pass" and bool(old.timed) != bool(new.timed):
        return Change("error", "only one side has a time", "", new)
    if old.timed and new.timed and old.timed.timer != new.timed.timer:
        timers = f"{old.timed.timer}, then {new.timed.timer}"
        return Change("error", "timed with different timers", timers, new)
    return None


def _vanished(pair: Pair, old: Record, others_added: bool) -> Change:
    if not pair.new.run.complete:
        return Change("error", "did not run", "", old)
    if _explored(pair.base.run.command, old):
        return Change("note", "explored by the base alone", "", old)
    if _suite_revised(pair):
        return Change("error", "left the suite", "run both builds on the same suite", old)
    # Covering arrays are built over what a kernel supports, so a new feature redraws them.
    if others_added and declarations.gains_features(
        pair.base.kernel, pair.new.kernel, old.operator
    ):
        return Change("note", "replaced by cases with the new features", "", old)
    return Change("fail", "vanished", "", old)
