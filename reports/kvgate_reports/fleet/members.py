"""The cards of a fleet, from any folder of qualification reports and results files."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from kvgate_reports import results
from kvgate_reports.files import json_files, read_json
from kvgate_reports.fleet.campaign import MANIFEST
from kvgate_reports.qualify import model
from kvgate_reports.qualify.profile import UNJUDGED_RATES
from kvgate_reports.results import Facts
from kvgate_reports.status import BadInput


@dataclass
class Member:
    node: str
    device: str
    facts: Facts
    started: datetime
    # For each measure, a figure that is in proportion to the time taken. The second part of a key
    # tells apart what cannot be compared.
    costs: dict[tuple[str, str], float] = field(default_factory=dict)
    digest: str = ""
    faults: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # Tests that did not run.

    @property
    def model(self) -> str:
        return str(self.facts.get("name", "unknown device"))


@dataclass
class Fleet:
    members: list[Member] = field(default_factory=list)
    node_faults: dict[str, list[str]] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)  # Nodes with no report, and why.
    skipped: list[str] = field(default_factory=list)


class _Kind(Struct):
    qualification_version: int | None = None


def read(folder: Path) -> Fleet:
    if not folder.is_dir():
        raise BadInput(f"{folder}: no such folder")
    fleet = Fleet()
    files = [file for file in json_files([folder]) if file.name != MANIFEST]
    present = set(files)
    reports: dict[str, model.Qualification] = {}
    runs: list[results.Results] = []
    for file in files:
        if file.parent.name == "results" and file.parent.parent / "report.json" in present:
            continue  # The report beside that folder covers it.
        try:
            if read_json(file, _Kind, results.RESULTS_FILE).qualification_version is None:
                if file.parent.name != "results" or not (folder / MANIFEST).exists():
                    runs.append(results.load(file))
                continue
            report = model.load(file)
        except BadInput as error:
            fleet.skipped.append(str(error))
            continue
        report.started = report.started.replace(tzinfo=report.started.tzinfo or UTC)
        # Slurm's name for a node is the one that its operator knows it by.
        node = file.parent.name if file.parent.parent == folder / "nodes" else report.host
        if node not in reports or reports[node].started <= report.started:
            reports[node] = report
    for node, report in reports.items():
        fleet.members += [_of_card(node, report, card) for card in report.cards]
        if faults := _details(report.tests, "fail"):
            fleet.node_faults[node] = faults
        for member in fleet.members[len(fleet.members) - len(report.cards) :]:
            member.gaps += _details(report.tests, "not run")
    fleet.members += _of_runs(runs)
    return fleet


def _details(tests: list[model.Test], outcome: model.Outcome) -> list[str]:
    return [f"{test.name}: {test.detail}" for test in tests if test.outcome == outcome]


def _of_card(node: str, report: model.Qualification, card: model.Card) -> Member:
    rates = {name: rate for name, rate in card.ceilings.rates.items() if name not in UNJUDGED_RATES}
    costs = {(name, ""): 1 / rate for name, rate in rates.items()}
    costs |= {(s.row, f"{case} {s.timer}"): s.us for case, s in card.speeds.items()}
    return Member(
        node,
        card.device,
        card.identity.facts,
        report.started,
        costs,
        card.soak.digest,
        _details(card.tests, "fail"),
        _details(card.tests, "not run"),
    )


def _of_runs(runs: list[results.Results]) -> list[Member]:
    """One member for each card, with its latest result on each case."""
    members: dict[tuple[str, str], Member] = {}
    latest: dict[tuple[str, str], dict[tuple[str, str, str], results.Record]] = {}
    interrupted: dict[tuple[str, str], dict[str, bool]] = {}
    for run in sorted(runs, key=lambda run: run.started):
        facts, node = run.environment.device, str(run.environment.host.get("name", "unknown"))
        card = node, str(facts.get("uuid", run.environment.model))
        members[card] = Member(
            node, run.results[0].device if run.results else "", facts, run.started
        )
        latest.setdefault(card, {}).update({(r.kernel, r.case, r.check): r for r in run.results})
        interrupted.setdefault(card, {})[run.job] = not run.complete
    for card, member in members.items():
        records = latest[card].values()
        member.costs = {
            (r.name or r.case, f"{r.kernel} {r.case} {r.timed.timer}"): r.timed.median_us
            for r in records
            if r.timed
        }
        member.faults = [f"{r.case}: {r.why}" for r in records if r.verdict == "fail"][:3]
        member.gaps = [f"{r.case}: {r.why}" for r in records if r.verdict == "not_run"][:3]
        member.gaps += [f"{job} was interrupted" for job, cut in interrupted[card].items() if cut]
    return list(members.values())
