"""The paths to a card and between cards: PCIe, NVLink, and collectives over them."""

import statistics
from collections.abc import Iterator
from itertools import permutations

from kvgate_reports.qualify import limits, speed
from kvgate_reports.qualify.findings import Findings, trouble
from kvgate_reports.qualify.model import Card, Hardware, Qualification, Test
from kvgate_reports.qualify.profile import HOST_RATES, LINK, Profile
from kvgate_reports.text import some

_LARGEST_MESH = 4  # Boards with more modules have switches.
_THROUGH_HOST = 0.3  # Of the host link: a copy may take two hops, and share them.
_COLLECTIVE_SHARE = 0.05  # Of the slowest pair's rate, at 4 MiB, where launches still count.
_SLOWEST_SMALL_COLLECTIVE_US = 500


def host_link(card: Card, neighbours: list[Card]) -> Iterator[Test]:
    if card.host and (problem := trouble("host_link", card.host)):
        yield problem
        return
    generation = max(card.readings("link_generation"), default=0)
    possible, least = card.fact("max_link_generation"), limits.least_generation(card)
    if generation:
        found = Findings("link_generation", f"PCIe {generation:g} under load")
        found.judge(generation >= possible, f"card and server allow {possible:g}")
        found.forbid(generation < least, f"the card is made for {least + 1}")
        yield found.test()
    nominal = limits.pcie_rate(int(generation) or least, card.fact("link_width"))
    # Cards that copy at the same time may share a switch.
    shared = card.host is None and bool(neighbours) and generation > 0
    for name, rate in _host_rates(card).items():
        found = Findings(name, f"{rate:,.1f}")
        if nominal:
            detail = f"{rate / nominal:.0%} of its link's {nominal:.0f}"
            sound = rate >= limits.LINK_RATE * nominal / (4 if shared else 1)
            found.judge(sound, detail if generation else "" if sound else f"{detail} or more")
        others = [rates[name] for other in neighbours if name in (rates := _host_rates(other))]
        if others and card.is_gpu and not shared:
            share = rate / statistics.median_high(others)
            found.judge(share >= limits.HOST_RATE_OF_NEIGHBOURS, f"{share:.0%} of its neighbours'")
        yield found.test()


def _host_rates(card: Card) -> dict[str, float]:
    rates = (card.host or card.ceilings).rates
    return {name: rates[name] for name in HOST_RATES if name in rates}


def nvlinks(card: Card, neighbours: list[Card]) -> Iterator[Test]:
    total, active = card.fact("nvlinks"), card.fact("nvlinks_active")
    most = max((other.fact("nvlinks_active") for other in neighbours), default=0)
    if not (total or most):
        return
    detail = f"{active:g} of {max(total, most):g} are active"
    if not neighbours:
        yield Test("nvlinks", "note", f"{detail}; a card alone needs none")
    elif limits.module(card) or card.fact("nvlinks_to_switch"):
        yield Test("nvlinks", "pass" if active >= max(total, most) else "fail", detail)
    else:  # Bridges join only some cards, and use only some links.
        yield Test("nvlinks", "fail" if 0 < active < most else "pass" if active else "note", detail)


def between_cards(report: Qualification, profile: Profile | None) -> Iterator[Test]:
    several = sum(card.is_gpu for card in report.cards) > 1 and report.case_list.level != "health"
    if report.links or several:
        links = report.links or Hardware()
        yield trouble("links", links) or _pairs(links, report.cards, profile)
    if report.collectives:
        yield trouble("collectives", report.collectives) or _collectives(report)


def _nvlink_rate(card: Card) -> float:
    known = limits.module(card)
    stated = card.fact("nvlinks_active") * card.fact("nvlink_mb_s") / 1000
    return known.nvlink_gb_s if known else stated


def _pairs(links: Hardware, cards: list[Card], profile: Profile | None) -> Test:
    names = {pair: f"{pair[0]}_to_{pair[1]}_gb_s" for pair in permutations(range(len(cards)), 2)}
    rates = {pair: links.rates[name] for pair, name in names.items() if name in links.rates}
    slowest, rate = min(links.rates.items(), key=lambda item: item[1], default=("none", 0))
    found = Findings("links", f"every copy was right; the slowest, {slowest}, is {rate:,.0f}")
    if lacking := [name for pair, name in names.items() if pair not in rates]:
        found.missing.append(f"not measured: {some(lacking)}")
    if not rates:
        return found.test()
    modules = all(limits.module(card) for card in cards)
    switched = all(card.fact("nvlinks_to_switch") for card in cards) or (
        modules and len(cards) > _LARGEST_MESH
    )
    usual = 1 / (limits.healthy_time(1 / rate for rate in rates.values()) or 1)
    slow: dict[str, list[tuple[int, int]]] = {}
    for (a, b), rate in rates.items():
        nvlink = min(_nvlink_rate(cards[a]), _nvlink_rate(cards[b]))
        host = min(_host_rates(cards[end]).get("from_host_gb_s", 0) for end in (a, b))
        best = max(each for pair, each in rates.items() if pair[0] == a)
        # Without a switch, a card's links are shared among up to three others.
        nominal = limits.LINK_RATE * nvlink / (1 if switched else _LARGEST_MESH - 1)
        for why, bad in (
            ("under half of what NVLink gives", (rate if switched or modules else best) < nominal),
            ("slower than a copy through the host", rate < _THROUGH_HOST * host),
            ("slower than the other pairs", (switched or modules) and rate * 1.1 < usual),
            ("much slower than the other way", rate < 0.6 * rates.get((b, a), 0)),
        ):
            if bad:
                slow.setdefault(why, []).append((a, b))
                break
    for why, pairs in slow.items():
        common = set.intersection(*map(set, pairs)) if len(pairs) > 2 else set()
        whose = f", all of {cards[common.pop()].device}" if common else ""
        found.failed.append(f"{len(pairs)} of {len(rates)} are {why}{whose}")
    found.passed.append("")
    if profile and LINK in profile.rates:
        speed.by_profile(found, min(rates.values()), profile.rates[LINK], profile)
    return found.test()


def _collectives(report: Qualification) -> Test:
    assert report.collectives
    found = Findings("collectives", "every answer was right")
    pair = min(report.links.rates.values(), default=0) if report.links else 0
    for name, rate in report.collectives.rates.items():
        operation, _, size = name.removesuffix("k_gb_s").rpartition("_")
        if not size.isdecimal():
            continue
        time = int(size) * 1024 / rate / 1000
        most: float = _SLOWEST_SMALL_COLLECTIVE_US
        most += int(size) * 1024 / (_COLLECTIVE_SHARE * pair) / 1000 if pair else 0
        found.judge(time <= most, f"{operation} of {size} KiB takes {time:,.0f} us")
    return found.test()
