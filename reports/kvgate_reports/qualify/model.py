"""The qualification document: what was measured, and the tests that were judged from it."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from kvgate_reports.files import decode, read_utf8
from kvgate_reports.results import Facts
from kvgate_reports.status import BadInput, Status

VERSION = 1

Positive = Annotated[float, Meta(gt=0, le=1e30)]
Outcome = Literal["fail", "not run", "waived", "pass", "note"]
Verdict = Literal["not qualified", "incomplete", "qualified"]
STATUSES: dict[Verdict, Status] = {
    "qualified": Status.PASSED,
    "not qualified": Status.FINDING,
    "incomplete": Status.COULD_NOT_RUN,
}


class Test(Struct):
    name: str
    outcome: Outcome
    detail: str


class Hardware(Struct, omit_defaults=True):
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
    samples: list[Facts] = []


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


class Card(Struct):
    device: str
    identity: Hardware
    conformance: Coverage = field(default_factory=Coverage)
    ceilings: Hardware = field(default_factory=Hardware)
    timing: Coverage = field(default_factory=Coverage)
    speeds: dict[str, Speed] = {}
    soak: Hardware = field(default_factory=Hardware)
    tests: list[Test] = []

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
    data, what = read_utf8(path), "a kvgate qualification report"
    version = decode(data, _Version, path, what).qualification_version
    if version > VERSION:
        raise BadInput(f"{path}: report version {version} is newer than {VERSION}; upgrade kvgate")
    return decode(data, Qualification, path, what)
