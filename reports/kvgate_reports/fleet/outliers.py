"""Finds the cards and nodes that differ from others like them, and tells lots from faults."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from kvgate_reports.fleet.members import Fleet, Measure, Member, Node
from kvgate_reports.medians import median_by_row
from kvgate_reports.qualify import limits
from kvgate_reports.text import count, percent

# The chance of any false outlier among a model's cards, if their spread is normal.
_FALSE_OVERALL, _FALSE_ON_ONE_MEASURE = 0.02, 0.002
LEAST_LIKE_CARDS = 3
_OVERALL = "overall"
# A lot is healthy if it is this near to the best one. Beyond that, the lot itself is at fault.
_BETWEEN_LOTS = math.log1p(limits.BESIDE_NEIGHBOURS)
_LONE_CARD_OF_A_LOT = math.log1p(limits.FOR_ANOTHER_LOT)
# Whole nodes that are this much slower, and this many, are a lot though their cards do not say so.
_UNMARKED_GAP, _UNMARKED_SHARE, _UNMARKED_NODES = 0.012, 0.1, 3
_CLEARLY = 5  # Standard deviations of either set of nodes.
_SLOW_LINK, _SLOW_COLLECTIVE = 1.15, 1.5  # Times those of the median node.

Floats = NDArray[np.float64]


@dataclass
class Lot:
    name: str
    cards: int
    overall: float  # Its median card's time over the best lot's, less 1.


@dataclass
class Group:
    """The cards of one model."""

    model: str
    members: list[Member]
    drivers: Counter[str]
    overall: list[float] = field(default_factory=list)  # Times over the median card's, less 1.
    lots: list[Lot] = field(default_factory=list)


def examine(fleet: Fleet, tolerance: float) -> list[Group]:
    """Adds to the members' and the nodes' faults, and to the fleet's notes."""
    by_model = defaultdict(list)
    for member in fleet.members:
        if member.facts:
            by_model[member.model].append(member)
    groups = []
    for model, members in sorted(by_model.items()):
        drivers = Counter(str(member.facts.get("driver", "none")) for member in members)
        groups.append(group := Group(model, members, drivers))
        _compare_digests(members)
        _compare_speeds(group, math.log1p(tolerance))
        if len(group.lots) > 1:
            lots = (f"{lot.cards:,} of {lot.name} ({percent(lot.overall)})" for lot in group.lots)
            fleet.notes.append(f"{model} comes in {len(group.lots)} lots: {'; '.join(lots)}")
    _compare_nodes([node for node in fleet.nodes if node.qualified_as_a_whole and node.cards])
    return groups


def _compare_digests(members: list[Member]) -> None:
    by_version = defaultdict(list)
    for member in members:
        if member.digest:
            by_version[member.digest.partition("-")[0]].append(member)
    for like in by_version.values():
        votes = Counter(member.digest for member in like)
        for member in like:
            if 2 * votes[member.digest] <= len(like):
                others = count(len(like) - votes[member.digest], "like card")
                member.differences.append(f"its soak's digest differs from {others}")


def _compare_nodes(nodes: list[Node]) -> None:
    by_model: dict[str, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node in nodes:
        model = next((card.model for card in node.cards if card.facts), "")
        by_model[model][node.name].append(node)
    for model, machines in by_model.items():
        sizes = {name: sum(len(test.cards) for test in tests) for name, tests in machines.items()}
        ((usual, many),) = Counter(sizes.values()).most_common(1)
        for name, size in sizes.items():
            if model and size < usual and 2 * many > len(sizes):
                fault = f"it has {count(size, 'card')}, and most like nodes have {usual}"
                machines[name][0].faults.append(fault)
        costs: dict[tuple[int, Measure], list[tuple[Node, float]]] = defaultdict(list)
        for node in (test for tests in machines.values() for test in tests):
            for measure, cost in node.costs.items():
                costs[len(node.cards), measure].append((node, cost))
        for (_, (name, _)), like in costs.items():
            middle = statistics.median(cost for _, cost in like)
            most = _SLOW_COLLECTIVE if name.startswith("all_") else _SLOW_LINK
            for node, cost in like if len(like) >= LEAST_LIKE_CARDS else []:
                if cost > most * middle:
                    node.faults.append(
                        f"{name} takes {percent(cost / middle - 1)} beside like nodes"
                    )


def _marked_lot(member: Member) -> str:
    marks = {"VBIOS": member.facts.get("vbios"), "part": member.facts.get("part_number")}
    return ", ".join(f"{name} {mark}" for name, mark in marks.items() if mark) or "no marking"


def _split_unmarked(members: list[Member], overall: Floats) -> None:
    by_node: dict[tuple[str, str], list[float]] = defaultdict(list)
    for member, value in zip(members, overall.tolist(), strict=True):
        by_node[member.lot, member.node.name].append(value)
    by_lot: dict[str, dict[str, float]] = defaultdict(dict)
    for (lot, node), values in by_node.items():
        if len(values) > LEAST_LIKE_CARDS:
            by_lot[lot][node] = statistics.median(values)
    apart = set()
    for lot, medians in by_lot.items():
        ordered = sorted(medians, key=medians.__getitem__)
        least = max(_UNMARKED_NODES, math.ceil(_UNMARKED_SHARE * len(ordered)))
        if len(ordered) < 2 * least:
            continue
        values = [medians[node] for node in ordered]
        cut = least + int(np.diff(values)[least - 1 : len(ordered) - least].argmax())
        sides = values[:cut], values[cut:]
        gap = statistics.median(sides[1]) - statistics.median(sides[0])
        if gap > max(_UNMARKED_GAP, *(_CLEARLY * statistics.stdev(side) for side in sides)):
            apart |= {(lot, node) for node in ordered[cut:]}
    for member in members:
        if (member.lot, member.node.name) in apart:
            member.lot += ", in slower nodes"


def _compare_speeds(group: Group, tolerance: float) -> None:
    shared = Counter(key for member in group.members for key in member.costs)
    keys = [key for key, cards in shared.items() if cards >= LEAST_LIKE_CARDS]
    timed = [member for member in group.members if any(key in member.costs for key in keys)]
    if not timed:
        return
    logs = np.log([[member.costs.get(key, np.nan) for key in keys] for member in timed])
    excess = logs - np.nanmedian(logs, axis=0)
    # The mean over all measures shows a card that is a little slow at everything.
    excess = np.column_stack([np.nanmean(excess, axis=1), excess])
    group.overall = np.expm1(excess[:, 0]).tolist()
    for member in timed:
        member.lot = _marked_lot(member)
    _split_unmarked(timed, excess[:, 0])
    slack, peers = _centre_on_lots(group, timed, excess)

    names = [_OVERALL, *(name for name, _ in keys)]
    risks = [_FALSE_OVERALL] + [_FALSE_ON_ONE_MEASURE / len(keys)] * len(keys)
    bars = np.array([-statistics.NormalDist().inv_cdf(risk / len(timed)) for risk in risks])
    # Standard deviations from the median deviation, which the outliers do not inflate.
    spreads = 1.4826 * np.nanmedian(np.abs(excess), axis=0)
    slow = excess > np.maximum(tolerance, bars * spreads) + slack[:, None]
    for member, row, flags, like in zip(timed, excess, slow, peers, strict=True):
        member.overall = math.expm1(row[0])
        worst = sorted(np.flatnonzero(flags), key=lambda i: (names[i] != _OVERALL, -row[i]))[:4]
        if worst:
            where = ", ".join(f"{names[i]} {percent(math.expm1(row[i]))}" for i in worst)
            member.differences.append(
                f"takes longer than the median of {like:,} like cards: {where}"
            )


def _centre_on_lots(group: Group, timed: list[Member], excess: Floats) -> tuple[Floats, list[int]]:
    """Takes each healthy lot's median off its cards. Gives each card's slack and its peers."""
    rows = defaultdict(list)
    for row, member in enumerate(timed):
        rows[member.lot].append(row)
    whole = [lot for lot in rows if len(rows[lot]) >= LEAST_LIKE_CARDS]
    centres = {lot: np.nan_to_num(median_by_row(excess[rows[lot]].T)) for lot in rows}
    best = min(whole or rows, key=lambda lot: centres[lot][0])
    largest = max(rows, key=lambda lot: len(rows[lot]))
    slack, peers = np.zeros(len(timed)), [len(timed)] * len(timed)
    for lot in sorted(rows, key=lambda lot: -len(rows[lot])):
        behind = centres[lot] - centres[best]
        group.lots.append(Lot(lot, len(rows[lot]), math.expm1(behind[0])))
        healthy = behind[0] <= _BETWEEN_LOTS and behind.max() <= 2 * _BETWEEN_LOTS
        like = lot if lot in whole and healthy else best if lot in whole else largest
        if whole:
            excess[rows[lot]] -= centres[like]
        if lot not in whole and len(rows) > 1:
            slack[rows[lot]] = _LONE_CARD_OF_A_LOT
        for row in rows[lot] if whole else []:
            peers[row] = len(rows[like])
    return slack, peers
