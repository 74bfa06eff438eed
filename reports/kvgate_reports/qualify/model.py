"""The qualification document: what was measured, and the tests that were judged from it."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Annotated, Literal, cast

from msgspec import Meta, Raw, Struct, field

from kvgate_reports.files import decode, read_utf8
from kvgate_reports.results import Facts
from kvgate_reports.status import BadInput, Status

VERSION = 1
RULES = 2  # Of judging. Under 1, links, ECC counts, temperatures and clocks had no limits.

Positive = Annotated[float, Meta(gt=0, le=1e30)]
Outcome = Literal["fail", "not run", "waived", "pass", "note"]
Verdict = Literal["not qualified", "incomplete", "qualified"]
STATUSES: dict[Verdict, Status] = {
    "qualified": Status.PASSED,
    "not qualified": Status.FINDING,
    "incomplete": Status.COULD_NOT_RUN,
}
_NO_SAMPLES = Raw(b"[]")


class Test(Struct):
    name: str
    outcome: Outcome
    detail: str


class Hardware(Struct, omit_defaults=True, dict=True):
    """What a `kvgate hardware` test wrote, or why it wrote nothing."""

    not_run: str = ""
    failure: str = ""
    facts: Facts = {}
    rates: dict[str, Positive] = {}
    seconds: float = 0
    bytes: int = 0
    rounds: int = 0
    units: int = 0
    units_seen: int = 0
    digest: str = ""
    # Most of a report's bytes, which a fleet seldom needs: decoded on demand.
    samples: Raw = _NO_SAMPLES

    @cached_property
    def _readings(self) -> dict[str, list[float]]:
        samples = decode(bytes(self.samples), list[Facts], "its samples", "lists of readings")
        found: dict[str, list[float]] = {}
        for key in set().union(*samples):
            values = list(map(dict.get, samples, repeat(key)))
            plain = set(map(type, values)) <= {int, float}
            found[key] = cast(
                list[float], values if plain else [v for v in values if isinstance(v, int | float)]
            )
        return found

    def readings(self, key: str) -> list[float]:
        """Callers must not change the list."""
        return self._readings.get(key, [])


class Problem(Struct):
    case: str
    failed: bool  # Otherwise it did not run.
    why: str


class Speed(Struct):
    row: str
    us: Positive
    floor_us: float
    timer: str


class Coverage(Struct):
    """A fixed list of cases, as run on one card."""

    kernels: list[str] = []
    required: int = 0
    passed: int = 0
    problems: list[Problem] = []
    build: str = ""  # The hashes of the kernels' files.


class Card(Struct):
    device: str
    identity: Hardware
    conformance: Coverage = field(default_factory=Coverage)
    ceilings: Hardware = field(default_factory=Hardware)
    timing: Coverage = field(default_factory=Coverage)
    speeds: dict[str, Speed] = {}
    soak: Hardware = field(default_factory=Hardware)
    host: Hardware | None = None  # Its host link, measured with the other cards idle.
    power: Hardware | None = None
    tests: list[Test] = []

    def fact(self, key: str) -> float:
        """0 if the device does not tell."""
        value = self.identity.facts.get(key)
        return value if isinstance(value, int | float) else 0

    def readings(self, key: str) -> list[float]:
        """From every phase, in the order in which they ran."""
        steps = (self.identity, self.host, self.power, self.soak)
        found: list[float] = []
        for step in filter(None, steps):
            found += step.readings(key)
        return found

    @property
    def is_gpu(self) -> bool:
        return self.device.partition(":")[0] == "cuda"

    @property
    def architecture(self) -> int:
        """The major compute capability, or 0."""
        major = str(self.identity.facts.get("compute_capability", "")).partition(".")[0]
        return int(major) if major.isdecimal() else 0

    @property
    def model(self) -> str:
        return str(self.identity.facts.get("name", "unknown device"))

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.tests)


class CaseList(Struct):
    level: str
    version: int
    hash: str
    cases: int


class Qualification(Struct):
    qualification_version: int
    started: datetime
    seconds: float
    host: str
    kvgate: Facts
    case_list: CaseList
    cards: list[Card]
    links: Hardware | None = None
    expected: dict[str, str] = {}
    profiles: list[str] = []
    waivers: dict[str, str] = {}  # A pattern of test names, and the reason.
    tests: list[Test] = []  # Of the machine as a whole.
    verdict: Verdict = "incomplete"
    collectives: Hardware | None = None
    soak_seconds: float | None = None  # As asked for.
    interrupted: bool = False
    rules: int = 1

    def all_tests(self) -> Iterable[tuple[str, Test]]:
        yield from (("machine", test) for test in self.tests)
        yield from ((card.device, test) for card in self.cards for test in card.tests)


class _Version(Struct):
    qualification_version: int


def verdict_of(tests: Iterable[Test]) -> Verdict:
    outcomes = {test.outcome for test in tests}
    if "fail" in outcomes:
        return "not qualified"
    return "incomplete" if "not run" in outcomes or "pass" not in outcomes else "qualified"


def load(path: Path) -> Qualification:
    report = parse(read_utf8(path), path)
    check_readings(report, path)
    return report


def check_readings(report: Qualification, path: Path) -> None:
    try:
        for card in report.cards:
            card.readings("seconds")
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def parse(data: bytes, path: Path) -> Qualification:
    what = "a kvgate qualification report"
    try:
        report = decode(data, Qualification, path, what)
    except BadInput:
        # A later version may have any shape, and "upgrade" is then the better message.
        _check_version(decode(data, _Version, path, what).qualification_version, path)
        raise
    _check_version(report.qualification_version, path)
    if not 1970 <= report.started.year < 9999:
        raise BadInput(f"{path}: started in the year {report.started.year}")
    for key, value in report.expected.items():
        if key != "model" and not is_amount(value, whole=key == "count"):
            raise BadInput(f"{path}: it expects {key}={value}, which is no positive number")
    report.started = report.started.replace(tzinfo=report.started.tzinfo or UTC)
    return report


def _check_version(version: int, path: Path) -> None:
    if version > VERSION:
        raise BadInput(f"{path}: report version {version} is newer than {VERSION}; upgrade kvgate")
    if version < 1:
        raise BadInput(f"{path}: there is no report version {version}")


def is_amount(text: str, whole: bool) -> bool:
    try:
        return 0 < (int(text) if whole else float(text)) < math.inf
    except ValueError:
        return False
