"""What changed in the verdicts, the set of cases, the declarations and the machine."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kvgate_reports import environment
from kvgate_reports.compare import declarations
from kvgate_reports.compare.pairs import Pair
from kvgate_reports.results import Record

Level = Literal["fail", "error", "warning", "note"]
_FAILING = ("fail", "known_failure")
_GUARDS = ("pages", "canary", "none")


@dataclass(frozen=True)
class Change:
    level: Level  # An error is something that could not run.
    what: str  # Always our own words; `detail` may be anybody's.
    detail: str = ""
    record: Record | None = None


def changes(pair: Pair) -> Iterator[Change]:
    yield from _of_runs(pair)
    for looser, detail in declarations.changes(pair.base.kernel, pair.new.kernel):
        if looser:
            yield Change("fail", "loosened declaration", detail)
        else:
            yield Change("note", "changed declaration", detail)
    for key, record in pair.new.records.items():
        if change := _of_record(pair, pair.base.records.get(key), record):
            yield change
    added = {r.operator for key, r in pair.new.records.items() if key not in pair.base.records}
    for key, record in pair.base.records.items():
        if key not in pair.new.records and record.verdict not in ("unsupported", "not_run"):
            yield _vanished(pair, record, record.operator in added)


def _of_runs(pair: Pair) -> Iterator[Change]:
    base, new = pair.base.run, pair.new.run
    if not new.complete:
        yield Change("error", "the new run was interrupted or lacks a shard")
    if not any(
        record.verdict == "pass"
        and key in pair.base.records
        and pair.base.records[key].verdict in ("pass", *_FAILING)
        for key, record in pair.new.records.items()
    ):
        yield Change("error", "no case that the base ran passes")
    if pair.interleaved:
        return
    if not base.complete:
        yield Change("warning", "the base run was interrupted or lacks a shard")
    if base.environment.model != new.environment.model:
        models = f"{base.environment.model}, then {new.environment.model}"
        yield Change("warning", "different devices", models)
    for detail in environment.changes(base.environment, new.environment):
        yield Change("warning", "the machine changed", detail)
    if base.guard in _GUARDS and new.guard in _GUARDS[_GUARDS.index(base.guard) + 1 :]:
        yield Change("warning", "weaker guards", f"{base.guard}, then {new.guard}")
    if _suite_revised(pair):
        versions = (", ".join(f"{s.name} v{s.version}" for s in run.suites) for run in (base, new))
        yield Change("note", "the suite was revised", ", then ".join(versions))


def _suite_revised(pair: Pair) -> bool:
    """The same suites in another version. Running other suites is no excuse for lost cases."""
    before, after = sorted(pair.base.run.suites), sorted(pair.new.run.suites)
    return before != after and [s.name for s in before] == [s.name for s in after]


def _explored(command: str, record: Record) -> bool:
    return command == "explore" or record.name == "explored"


def _of_record(pair: Pair, old: Record | None, new: Record) -> Change | None:
    was = old.verdict if old else None
    if new.verdict == "fail":
        if was in _FAILING:
            return Change("warning", "still failing", new.why, new)
        if was is None and (_suite_revised(pair) or _explored(pair.new.run.command, new)):
            return Change("warning", "fails a case that the base never met", new.why, new)
        return Change("fail", "new failure", new.why, new)
    if new.verdict == "not_run":
        return Change("error", "did not run", new.why, new)
    if new.verdict == "unsupported" and was in ("pass", *_FAILING):
        return Change("fail", "became unsupported", new.why, new)
    if new.verdict == "known_failure" and was == "pass":
        return Change("warning", "newly listed as a known failure", new.why, new)
    if new.verdict == "pass" and was in _FAILING:
        return Change("note", "fixed", "", new)
    if new.timed and old and was == "not_run":
        return Change("error", "the base did not run", old.why, new)
    return None


def _vanished(pair: Pair, old: Record, others_added: bool) -> Change:
    if not pair.new.run.complete:
        return Change("error", "did not run", "", old)
    if _suite_revised(pair) or _explored(pair.base.run.command, old):
        return Change("note", "no longer in the suite", "", old)
    # Covering arrays are built over what a kernel supports, so a new feature redraws them.
    if others_added and declarations.gains_features(
        pair.base.kernel, pair.new.kernel, old.operator
    ):
        return Change("note", "replaced by cases with the new features", "", old)
    return Change("fail", "vanished", "", old)
