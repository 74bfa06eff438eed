"""A card's rates and times: by what it says it can do, its own floor, its neighbours, a profile."""

from collections.abc import Callable, Iterator

from kvgate_reports.qualify import limits
from kvgate_reports.qualify.findings import Findings, trouble
from kvgate_reports.qualify.model import Card, Test
from kvgate_reports.qualify.profile import HOST_RATES, LINK, Profile
from kvgate_reports.text import microseconds, percent

_HOPPER = 9


def by_neighbours(
    found: Findings,
    card: Card,
    neighbours: list[Card],
    time_of: Callable[[Card], float | None],
    allowed: float = limits.BESIDE_NEIGHBOURS,
) -> None:
    own, usual = time_of(card), limits.healthy_time(filter(None, map(time_of, neighbours)))
    if own and usual:
        excess = own / usual - 1
        sound = excess <= limits.beside(card, neighbours, allowed)
        found.judge(sound, f"{percent(excess)} in time beside its neighbours")


def by_profile(found: Findings, rate: float, usual: float, profile: Profile) -> None:
    detail = f"{percent(rate / usual - 1)} from the profile's {usual:,.0f}"
    found.judge(usual / rate <= 1 + profile.tolerance, detail)


def ceilings(card: Card, neighbours: list[Card], profile: Profile | None) -> Iterator[Test]:
    if problem := trouble("ceilings", card.ceilings):
        yield problem
        return
    required = {"read_gb_s", *(profile.rates if profile else ())} - {LINK}
    if card.is_gpu and card.architecture >= 8:
        required.add("bf16_tflop_s")
    for name in sorted((card.ceilings.rates.keys() | required) - set(HOST_RATES)):
        if name in card.ceilings.rates:
            yield _ceiling(name, card, neighbours, profile)
        else:
            yield Test(name, "not run", "it could not be measured; tensor rates need cuBLAS")


def _ceiling(name: str, card: Card, neighbours: list[Card], profile: Profile | None) -> Test:
    rates, known = card.ceilings.rates, limits.module(card)
    rate, found = rates[name], Findings(name, f"{rates[name]:,.0f}")
    nominal, share = limits.least_read_rate(card)
    if name.endswith("read_gb_s") and nominal:
        detail = f"{rate / nominal:.0%} of the {nominal:,.0f} that its memory clock and bus give"
        found.judge(rate >= share * nominal, detail)
    if name == "sustained_read_gb_s" and card.is_gpu and "read_gb_s" in rates:
        detail = f"{rate / rates['read_gb_s']:.0%} of its rate in short bursts"
        if not (sound := rate >= limits.SUSTAINED_RATE * rates["read_gb_s"]):
            others = max(card.readings("processes"), default=1) - 1
            detail += ", and another process is using it" if others else ", as if it were shared"
        found.judge(sound, detail)
    if name == "bf16_tflop_s" and known and known.bf16_tflop_s:
        detail = f"{rate / known.bf16_tflop_s:.0%} of what this model reaches"
        found.judge(rate >= limits.MATRIX_RATE * known.bf16_tflop_s, detail)
    allowed = limits.BESIDE_NEIGHBOURS_UNDER_POWER if "tflop" in name else limits.BESIDE_NEIGHBOURS
    if card.is_gpu or name != "sustained_read_gb_s":  # The host's clock counts the host's load.
        by_neighbours(found, card, neighbours, lambda c: period(c.ceilings.rates, name), allowed)
    if profile and name in profile.rates:
        by_profile(found, rate, profile.rates[name], profile)
    return found.test()


def period(rates: dict[str, float], name: str) -> float | None:
    return 1 / rates[name] if name in rates else None


def rows(card: Card, neighbours: list[Card], profile: Profile | None, unfit: str) -> Iterator[Test]:
    """`unfit` says why the times of a profile that the user gave cannot be used."""
    like = [other for other in neighbours if other.timing.kernels == card.timing.kernels]
    over_floor = {case: s.us / s.floor_us for case, s in card.speeds.items() if s.floor_us > 0}
    long = [case for case in over_floor if card.speeds[case].floor_us >= limits.LONG_ROW_US]
    nearest = min(long, key=over_floor.__getitem__, default=None)
    tuned = card.architecture == _HOPPER
    for case, speed in card.speeds.items():
        found = Findings(f"speed {speed.row}", microseconds(speed.us))
        if case in over_floor:
            found.measure += f", {over_floor[case]:.2f} times its measured floor"
        if card.is_gpu and case == nearest:
            most = limits.OVER_FLOOR_ON_HOPPER if tuned else limits.OVER_FLOOR_ELSEWHERE
            found.forbid(over_floor[case] > most, f"no row is within {most} times its floor")
        if card.is_gpu and tuned and case in over_floor:
            most = limits.ANY_ROW_OVER_FLOOR * speed.floor_us + limits.LAUNCH_US
            found.forbid(speed.us > most, f"it may take {microseconds(most)}")

        def time_of(each: Card, case: str = case, timer: str = speed.timer) -> float | None:
            other = each.speeds.get(case)
            return other.us if other and other.timer == timer else None

        by_neighbours(found, card, like, time_of)
        if unfit:
            found.missing.append(unfit)
        elif profile and (usual := profile.times_us.get(case)):
            detail = f"{percent(speed.us / usual - 1)} from the profile's {microseconds(usual)}"
            found.judge(speed.us / usual <= 1 + profile.tolerance, detail)
        yield found.test()
