"""The results document (schemas/results.schema.json), as far as the reports read it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from kvgate_reports.files import decode, json_files, read_utf8
from kvgate_reports.status import BadInput

SCHEMA_VERSION = 1
RESULTS_FILE = "a kvgate results file"
EXPLORED = "explored"  # The name of a case that another run of the same suite need not have.
_KVGATE_BUILD = ("version", "commit")

Facts = dict[str, str | int | float | None]
Verdict = Literal["pass", "fail", "unsupported", "not_run", "known_failure"]
Amount = Annotated[float, Meta(ge=0, le=1e30)]


class Finding(Struct):
    kind: str
    message: str
    cause: str = ""
    details: Facts = {}
    repeats: str = ""
    again: str = ""


class Timing(Struct, gc=False):
    median_us: Amount
    # Most of a file's bytes, which a history never needs: decoded on demand.
    samples: msgspec.Raw
    timer: str
    bytes: Amount
    flops: Amount
    floor_us: Amount
    read_us: Amount = 0
    math_us: Amount = 0


class Record(Struct, gc=False):
    case: str
    kernel: str
    check: str
    device: str
    operator: str
    verdict: Verdict
    name: str = ""
    reason: str = ""
    bound_share: float | None = None
    facts: Facts | None = None
    finding: Finding | None = None
    timing: Timing | None = None
    declaration: dict[str, str] | None = None  # What `query` changed of the kernel's own.

    @property
    def timed(self) -> Timing | None:
        """The timing, if it counts: a wrong result has no speed."""
        good = self.verdict == "pass" and self.timing and self.timing.median_us > 0
        return self.timing if good else None

    @property
    def why(self) -> str:
        return self.finding.message if self.finding else self.reason

    def workers(self) -> list[list[float]]:
        """The samples of each worker that has any."""
        if self.timing is None:
            return []
        data = bytes(self.timing.samples)
        lists = decode(data, list[list[Amount]], f"samples of {self.case}", "lists of times")
        return [samples for samples in lists if samples]


class Call(Struct):
    operator: str
    case: str
    kernel: str = ""
    us: Amount | None = None
    floor_us: Amount = 0
    reason: str = ""  # Why it has no time.


class Sum(Struct):
    us: Amount | None  # Unless some part was not timed.
    timed_us: Amount
    timed_floor_us: Amount


class Layers(Sum):
    """All of one kind."""

    name: str
    shape: str
    count: Annotated[int, Meta(ge=1, le=1_000_000)] | None
    calls: list[Call]
    reason: str = ""


class Step(Sum):
    """One batch through all the layers of a model."""

    name: str
    kernels: str
    layers: list[Layers]


class Support(Struct):
    features: list[str]
    declaration: dict[str, str]
    version: str = ""


class Kernel(Struct):
    name: str
    role: Literal["subject", "against"]
    operators: dict[str, Support]
    given: str = ""
    hash: str = ""


class Suite(Struct, frozen=True, order=True):
    name: str
    version: int
    hash: str


class Operator(Struct):
    """One that a user defined."""

    hash: str = ""


class Shard(Struct):
    index: Annotated[int, Meta(ge=1)]
    count: Annotated[int, Meta(ge=1, le=100_000)]


class Environment(Struct):
    kvgate: Facts
    host: Facts
    device: Facts = {}
    readings: Facts = {}
    commit: str = ""

    @property
    def model(self) -> str:
        return str(self.device.get("name") or "unknown device")

    @property
    def card(self) -> str:
        """Empty where the device has no identity."""
        return str(self.device.get("uuid") or self.device.get("serial") or "")


class Results(Struct):
    schema_version: int
    command: str
    started: datetime
    environment: Environment
    suites: list[Suite]
    shard: Shard
    kernels: list[Kernel]
    results: list[Record]
    complete: bool = True
    error: str = ""  # Why the run could not start or go on.
    unchecked: list[str] = []  # What was asked for or declared, and has no passing record.
    sources: dict[str, str] = {}  # Fingerprints of the code that ran, by path.
    guard: str = ""
    operators: dict[str, Operator] = {}
    # For each operator, the values that a case id leaves out.
    defaults: dict[str, dict[str, str]] = {}
    settings: Facts = {}
    steps: list[Step] = []

    @property
    def subjects(self) -> list[Kernel]:
        return [kernel for kernel in self.kernels if kernel.role == "subject"]

    @property
    def never_started(self) -> bool:
        return bool(self.error) and not self.results

    @property
    def job(self) -> str:
        return " ".join([self.command, *sorted(suite.name for suite in self.suites)])

    def changed_module(self, other: "Results") -> str:
        """A Python file that both ran, in different versions. Other sources may differ by node."""
        both = sorted(self.sources.keys() & other.sources.keys())
        modules = (path for path in both if path.endswith(".py"))
        return next((path for path in modules if self.sources[path] != other.sources[path]), "")

    @property
    def identity(self) -> dict[str, str]:
        """What the shards of one run have in common."""
        return {
            "job": self.job,
            "kernels": " ".join(kernel.name for kernel in self.kernels),
            "device": self.environment.model,
            "commit": self.environment.commit,
            "number of shards": str(self.shard.count),
            "build of the kernels": " ".join(kernel.hash for kernel in self.kernels),
            "version of the suites": " ".join(suite.hash for suite in sorted(self.suites)),
            "guard": self.guard,
            "kvgate": " ".join(str(self.environment.kvgate.get(k, "")) for k in _KVGATE_BUILD),
        }


class _Version(Struct):
    schema_version: int


def parse(data: bytes, source: object) -> Results:
    try:
        results = decode(data, Results, source, RESULTS_FILE)
    except BadInput:
        # A later version may have any shape, and "upgrade" is then the better message.
        _check_version(decode(data, _Version, source, RESULTS_FILE).schema_version, source)
        raise
    _check_version(results.schema_version, source)
    if not 1970 <= results.started.year < 9999:
        raise BadInput(f"{source}: started in the year {results.started.year}")
    if results.shard.index > results.shard.count:
        raise BadInput(f"{source}: shard {results.shard.index} of {results.shard.count}")
    results.complete &= not results.error
    results.started = results.started.replace(tzinfo=results.started.tzinfo or UTC).astimezone(UTC)
    return results


def _check_version(version: int, source: object) -> None:
    if version > SCHEMA_VERSION:
        raise BadInput(
            f"{source}: schema version {version} is newer than this kvgate reads"
            f" ({SCHEMA_VERSION}); upgrade kvgate"
        )
    if version < 1:
        raise BadInput(f"{source}: there is no schema version {version}")


def load(path: Path) -> Results:
    return parse(read_utf8(path), path)


def load_run(path: Path) -> Results:
    """One file, or a folder that holds the shards of one run."""
    parts = [load(file) for file in json_files([path])]
    if not parts:
        raise BadInput(f"{path}: no results files in this folder")
    return parts[0] if len(parts) == 1 and not path.is_dir() else merge_shards(parts, path)


def gravest(records: Iterable[Record]) -> list[Record]:
    """The last record of each kernel, case and check, unless an earlier one failed."""
    kept: dict[tuple[str, str, str], Record] = {}
    for record in records:
        key = record.kernel, record.case, record.check
        if key not in kept or kept[key].verdict != "fail":
            kept[key] = record
    return list(kept.values())


def merge_shards(parts: Sequence[Results], source: object) -> Results:
    """The latest try at each shard, and the failures of all tries. Complete if every shard is."""
    if all(part.never_started for part in parts):
        return parts[-1]
    parts = [part for part in parts if not part.never_started]
    first = parts[0]
    operators = {name: each for part in parts for name, each in part.operators.items()}
    for part in parts:
        for what, value in part.identity.items():
            if value != first.identity[what]:
                raise BadInput(
                    f"{source}: not the shards of one run: the {what} is"
                    f" '{first.identity[what]}' in one and '{value}' in another"
                )
        if module := part.changed_module(first):
            raise BadInput(f"{source}: not the shards of one run: {module} changed between them")
        redefined = any(operators[name] != each for name, each in part.operators.items())
        if redefined or [k.operators for k in part.kernels] != [k.operators for k in first.kernels]:
            raise BadInput(f"{source}: not the shards of one run: the declarations differ")
    latest = {p.shard.index: p for p in sorted(parts, key=lambda p: (p.complete, p.started))}
    retried = [part for part in parts if part is not latest[part.shard.index]]
    records = [record for index in sorted(latest) for record in latest[index].results]
    if failures := [r for part in retried for r in part.results if r.verdict == "fail"]:
        records = gravest([*records, *failures])
    return msgspec.structs.replace(
        first,
        shard=Shard(1, 1),
        complete=len(latest) == first.shard.count and all(p.complete for p in latest.values()),
        defaults={op: axes for part in parts for op, axes in part.defaults.items()},
        operators=operators,
        unchecked=list(dict.fromkeys(words for part in parts for words in part.unchecked)),
        results=records,
    )
