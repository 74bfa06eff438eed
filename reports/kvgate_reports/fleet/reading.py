"""A fleet from any folder of qualification reports and results files, one file at a time."""

import sys
from collections import defaultdict
from pathlib import Path

from msgspec import Raw, Struct

from kvgate_reports import results
from kvgate_reports.files import decode, json_files, read_utf8
from kvgate_reports.fleet.campaign import MANIFEST
from kvgate_reports.fleet.members import Fleet, Measure, Member, Node, assemble
from kvgate_reports.qualify import model
from kvgate_reports.qualify.judge import judge
from kvgate_reports.qualify.profile import HOST_RATES, Profiles, build_of
from kvgate_reports.qualify.report import EARLIER
from kvgate_reports.status import BadInput

_KEPT_FACTS = ("name", "serial", "uuid", "pci_address", "vbios", "part_number", "driver")
_MOST_CASES = 3  # Of a card's failures in plain results, that are spelt out.


class _Kind(Struct):
    qualification_version: int | None = None
    profile_version: int | None = None
    fleet_version: int | None = None


def read(folder: Path) -> tuple[Fleet, list[Path]]:
    """The fleet, and the files that are its inputs."""
    if not folder.is_dir():
        raise BadInput(f"{folder}: no such folder")
    tests: list[Node] = []
    runs: list[tuple[results.Results, Path]] = []
    skipped, inputs = [], []
    submitted = (folder / MANIFEST).exists()
    for file in json_files([folder]):
        raw = file.parent.name == "results" and (
            submitted or any((file.parents[1] / name).exists() for name in ("report.json", EARLIER))
        )
        if raw or file.name == MANIFEST:  # A report covers the results that it was made from.
            continue
        try:
            data = read_utf8(file)
            kind = decode(data, _Kind, file, "a kvgate report or results file")
            if kind.fleet_version is not None:
                continue
            if kind.qualification_version is not None:
                tests.append(_of_report(model.parse(data, file), file.relative_to(folder)))
            elif kind.profile_version is None:
                runs.append((_without_samples(results.parse(data, file)), file.relative_to(folder)))
        except BadInput as error:
            skipped.append(str(error))
        inputs.append(file)
    fleet = assemble(tests)
    _add_plain(fleet, _of_runs(runs))
    fleet.skipped = skipped
    return fleet, inputs


def _details(tests: list[model.Test], outcome: model.Outcome) -> dict[str, str]:
    return {test.name: test.detail for test in tests if test.outcome == outcome}


def _lines(tests: list[model.Test], outcome: model.Outcome) -> list[str]:
    return [f"{name}: {detail}" for name, detail in _details(tests, outcome).items()]


def _measure(name: str, kind: str = "") -> Measure:
    return sys.intern(name), sys.intern(kind)


def _facts(facts: results.Facts) -> results.Facts:
    return {key: facts[key] for key in _KEPT_FACTS if key in facts}


def _add_present_rules(report: model.Qualification) -> None:
    """A report that was judged under laxer rules keeps its tests, and gains today's failures."""
    holders: list[model.Qualification | model.Card] = [report, *report.cards]
    stored = [holder.tests for holder in holders]
    judge(report, Profiles())
    for holder, tests in zip(holders, stored, strict=True):
        settled = {test.name for test in tests if test.outcome in ("fail", "waived")}
        # The fleet compares digests itself, among more cards.
        fresh = [
            t for t in holder.tests if t.outcome == "fail" and t.name not in {*settled, "digest"}
        ]
        names = {test.name for test in tests} | {test.name for test in fresh}
        passed = [t for t in holder.tests if t.outcome == "pass" and t.name not in names]
        holder.tests = [*tests, *fresh, *passed]


def _of_report(report: model.Qualification, file: Path) -> Node:
    if report.rules < model.RULES:
        model.check_readings(report, file)
        _add_present_rules(report)
    place = file.parents[1] if file.parent.name == EARLIER else file.parent
    scheduled = len(place.parts) == 2 and place.parts[0] == "nodes"
    node = Node(
        # The scheduler's name for a node is the one that its operator knows it by.
        name=place.name if scheduled else report.host,
        place=str(place if file.name == "report.json" or file.parent.name == EARLIER else file),
        started=report.started,
        seconds=report.seconds,
        named_by_scheduler=scheduled,
        faults=_lines(report.tests, "fail"),
        gaps=_lines(report.tests, "not run"),
        qualified_as_a_whole=not report.interrupted,
    )
    if report.links and report.links.rates:
        node.costs[_measure("the slowest link")] = 1 / min(report.links.rates.values())
    for name, rate in (report.collectives.rates if report.collectives else {}).items():
        node.costs[_measure(name.removesuffix("_gb_s"))] = 1 / rate
    node.cards = [_of_card(node, report, card) for card in report.cards]
    return node


def _of_card(node: Node, report: model.Qualification, card: model.Card) -> Member:
    rates, build = card.ceilings.rates, build_of(card, report)
    costs = {_measure(name): 1 / rate for name, rate in rates.items() if name not in HOST_RATES}
    for case, speed in card.speeds.items():
        costs[_measure(speed.row, f"{case} {speed.timer} {build}")] = speed.us
    settled = (test.name for test in card.tests if test.outcome in ("pass", "waived", "note"))
    return Member(
        node=node,
        device=card.device,
        facts=_facts(card.identity.facts),
        costs=costs,
        digest=card.soak.digest,
        failed=_details(card.tests, "fail"),
        passed=frozenset(map(sys.intern, settled)),
        gaps=[*_lines(card.tests, "not run"), *node.gaps],
    )


def _without_samples(run: results.Results) -> results.Results:
    for record in run.results:
        if record.timing:
            record.timing.samples = Raw(b"[]")  # They hold the whole file in memory.
    return run


def _of_runs(runs: list[tuple[results.Results, Path]]) -> list[Member]:
    by_card = defaultdict(list)
    for run, file in sorted(runs, key=lambda pair: pair[0].started):
        environment = run.environment
        unnamed = environment.host.get("name"), environment.model
        by_card[environment.card or unnamed].append((run, file))
    return [_of_one_card([run for run, _ in own], own[-1][1]) for own in by_card.values()]


def _of_one_card(runs: list[results.Results], file: Path) -> Member:
    """With its latest result on each case."""
    last = runs[-1]
    node = Node(str(last.environment.host.get("name", "unknown")), str(file), last.started)
    card = Member(
        node, last.results[0].device if last.results else "", _facts(last.environment.device)
    )
    node.cards.append(card)
    latest: dict[tuple[str, str, str], tuple[results.Record, str]] = {}
    for run in runs:
        builds = {kernel.name: kernel.hash for kernel in run.kernels}
        for record in run.results:
            key = record.kernel, record.case, record.check
            if key not in latest or record.verdict in ("pass", "fail"):
                latest[key] = record, builds.get(record.kernel, "")
    for record, build in latest.values():
        if timed := record.timed:
            kind = f"{record.kernel} {build} {record.case} {timed.timer}"
            card.costs[_measure(record.name or record.case, kind)] = timed.median_us
        elif record.verdict == "fail" and len(card.failed) < _MOST_CASES:
            card.failed[record.case] = record.why
        elif record.verdict == "not_run" and len(card.gaps) < _MOST_CASES:
            card.gaps.append(f"{record.case}: {record.why}")
    for job, run in {run.job: run for run in runs}.items():
        card.gaps += [] if run.complete else [f"{job}: {run.error or 'it was interrupted'}"]
    return card


def _add_plain(fleet: Fleet, cards: list[Member]) -> None:
    known = {member.identity: member for member in fleet.members if member.identity}
    for card in cards:
        if same := known.get(card.identity):
            same.costs |= card.costs
            same.failed |= card.failed
            same.gaps += card.gaps
        else:
            fleet.members.append(card)
            fleet.nodes.append(card.node)
