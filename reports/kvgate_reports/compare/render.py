"""The gate's outcome for a terminal and for a pull request."""

from collections import Counter
from typing import get_args

from kvgate_reports import text
from kvgate_reports.compare.coverage import Change, Level
from kvgate_reports.compare.gate import ALL_CASES, Comparison, Group, Outcome, Timed
from kvgate_reports.compare.pairs import Side
from kvgate_reports.compare.statistics import Estimate, Speed
from kvgate_reports.status import Status

_HEADLINES = {Status.PASSED: "passed", Status.FINDING: "failed", Status.COULD_NOT_RUN: "undecided"}
# With these limits, a pull-request comment stays under GitHub's 65,536 characters.
_ROWS, _GROUPS, _DETAIL = 40, 20, 300


def headline(outcome: Outcome) -> str:
    changes = Counter(
        c.what for each in outcome.comparisons for c in each.changes if c.level in ("fail", "error")
    )
    speeds = Counter(row.verdict for each in outcome.comparisons for row in each.timed.values())
    parts = [f"{what} ({number:,})" for what, number in changes.items()]
    parts += [
        f"{text.count(len(group.keys), 'case')} slower together"
        for each in outcome.comparisons
        for group in each.slower_groups.values()
    ]
    parts += [f"{speeds[speed]:,} {speed}" for speed in get_args(Speed) if speeds[speed]]
    if not parts:
        shared = sum(
            len(each.pair.new.records.keys() & each.pair.base.records.keys())
            for each in outcome.comparisons
        )
        parts = [f"no new failure in {text.count(shared, 'result')}"]
    return f"Gate {_HEADLINES[outcome.status]}: {', '.join(parts)}"


def interval(estimate: Estimate) -> str:
    return " to ".join(map(text.percent, estimate.interval))


def group_line(name: str, group: Group) -> str:
    change = f"{text.percent(group.estimate.change)} ({interval(group.estimate)})"
    return f"{name} ({len(group.keys):,}), geometric mean: {change}"


def _group_lines(each: Comparison) -> list[tuple[str, str]]:
    slower = each.slower_groups
    lines = [("fail", f"slower together: {group_line(*entry)}") for entry in slower.items()]
    if ALL_CASES in each.groups and ALL_CASES not in slower:
        lines.append(("note", group_line(ALL_CASES, each.groups[ALL_CASES])))
    return lines[:_GROUPS]


def terminal(outcome: Outcome) -> str:
    lines = []
    for each in outcome.comparisons:
        lines += [text.plain(f"{_label(each.pair.new)} against {_label(each.pair.base)}"), ""]
        if each.timed:
            rows = [(*_figures(row), _case(row)) for row in _ordered(each)]
            lines += [*text.columns([("", "change", "interval", "base", "new", "case"), *rows]), ""]
        lines += [text.plain(f"{level.upper():8}{line}") for level, line in _group_lines(each)]
        for first, cases in _grouped(each):
            detail = f": {first.detail}" if first.detail else ""
            lines.append(text.plain(f"{first.level.upper():8}{first.what}{detail}"))
            if first.record:
                lines.append(text.plain(f"        {_where(first, cases)}"))
            if first.level == "fail" and (again := _again(first)):
                lines.append(text.plain(f"        again:  {again}"))
    return "\n".join([*lines, *_footnotes(outcome), headline(outcome), ""])


def markdown(outcome: Outcome) -> str:
    code = text.markdown
    lines = [f"### {headline(outcome)}", ""]
    for each in outcome.comparisons:
        lines += [f"{code(_label(each.pair.new))} against {code(_label(each.pair.base))}", ""]
        lines += [f"- **{level}**: {code(line)}" for level, line in _group_lines(each)]
        groups = _grouped(each)
        for first, cases in groups[:_GROUPS]:
            lines.append(f"- **{first.level}**: {first.what} {code(first.detail[:_DETAIL])}")
            if first.record:
                lines.append(f"  - {code(_where(first, cases))}")
            if first.level == "fail" and (again := _again(first)):
                lines.append(f"  - again: {code(again)}")
        if len(groups) > _GROUPS:
            lines.append(f"- and {len(groups) - _GROUPS:,} more")
        rows = _ordered(each)
        lines += _table([row for row in rows if row.verdict != "same"])
        if same := [row for row in rows if row.verdict == "same"]:
            summary = f"<details><summary>{len(same):,} the same</summary>"
            lines += ["", summary, *_table(same), "</details>"]
        lines.append("")
    return "\n".join([*lines, *_footnotes(outcome), ""])


def _table(rows: list[Timed]) -> list[str]:
    if not rows:
        return []
    cells = [(*_figures(row), text.markdown(_case(row))) for row in rows[:_ROWS]]
    table = text.markdown_table(("Verdict", "Change", "Interval", "Base", "New", "Case"), cells)
    more = [f"And {len(rows) - _ROWS:,} more.", ""] if len(rows) > _ROWS else []
    return ["", *table, "", *more]


def _label(side: Side) -> str:
    commit = side.run.environment.commit[:12] if side.kernel.role == "subject" else ""
    return (side.kernel.given or side.kernel.name) + (f" at {commit}" if commit else "")


def _ordered(each: Comparison) -> list[Timed]:
    order = get_args(Speed)
    return sorted(each.timed.values(), key=lambda r: (order.index(r.verdict), -r.estimate.change))


def _figures(row: Timed) -> tuple[str, ...]:
    return (
        row.verdict + (" (again)" if row.remeasured else ""),
        text.percent(row.estimate.change),
        interval(row.estimate),
        text.microseconds(row.estimate.base_us),
        text.microseconds(row.estimate.new_us),
    )


def _case(row: Timed) -> str:
    return f"{row.record.name} {row.record.case}".strip()


def _grouped(each: Comparison) -> list[tuple[Change, int]]:
    """Changes with one cause as the first of them and their number, the gravest first."""
    groups: dict[tuple[str, ...], list[Change]] = {}
    for change in each.changes:
        finding = change.record.finding if change.record else None
        own = finding and change.detail == finding.message
        cause = f"{finding.kind} {finding.cause}" if finding and own else change.detail
        groups.setdefault((change.level, change.what, cause), []).append(change)
    ordered = sorted(groups.values(), key=lambda group: get_args(Level).index(group[0].level))
    return [(group[0], len(group)) for group in ordered]


def _where(first: Change, cases: int) -> str:
    assert first.record
    more = f" and {cases - 1:,} more" if cases > 1 else ""
    return f"{first.record.case} ({first.record.check}){more}"


def _again(change: Change) -> str:
    return change.record.finding.again if change.record and change.record.finding else ""


def _footnotes(outcome: Outcome) -> list[str]:
    rows = [row for each in outcome.comparisons for row in each.timed.values()]
    if not rows:
        return []
    policy = outcome.policy
    notes = [
        f"Slower means by more than {policy.tolerance * 100:g}%, with a"
        f" {policy.false_alarms * 100:g}% chance of any false alarm in the run."
    ]
    if blind := sum(row.verdict == "undecided" for row in rows):
        notes.append(
            f"On {text.count(blind, 'case')} a slowdown of {policy.must_see * 100:g}% is not ruled"
            " out. Use `kvgate bench --against`, more workers or a quieter machine."
        )
    if unsure := sum(row.verdict == "inconclusive" for row in rows):
        notes.append(
            f"Warning: on {text.count(unsure, 'case')} a change of {policy.resolution * 100:g}%"
            " is neither shown nor ruled out; more workers would tell."
        )
    if not all(row.estimate.replicated for row in rows):
        notes.append(
            "With one worker the noise is assumed, not measured: give `kvgate bench` more workers."
        )
    return notes
