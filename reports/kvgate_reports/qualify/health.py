"""What the driver said of a card under load: errors, temperature, clocks and power."""

import statistics
from collections.abc import Iterator

from kvgate_reports.qualify import limits, speed
from kvgate_reports.qualify.findings import Findings, trouble
from kvgate_reports.qualify.model import Card, Test

_POWER_CAP = 0x04
# NVML's reasons for a lower clock that mean a fault. The power cap is normal under load.
_THROTTLES = {
    0x08: "hardware slowdown",
    0x20: "thermal slowdown by the driver",
    0x40: "thermal slowdown by the hardware",
    0x80: "power brake",
}
_FAULT_COUNTS = {
    "ecc_uncorrected": "uncorrected memory errors",
    "remap_pending": "a row remapping that waits for a reset",
    "remap_failed": "a failed row remapping",
}


def tests(card: Card, neighbours: list[Card], seconds: float) -> Iterator[Test]:
    """`seconds` is the length of the whole run."""
    yield _faults(card)
    if card.readings("temperature_c"):
        yield _temperature(card, neighbours)
    if card.soak.readings("sm_clock_mhz"):
        yield _clocks(card, neighbours)
    if card.is_gpu or card.readings("ecc_corrected"):
        yield _ecc(card, neighbours)
    if card.readings("pcie_replays") or card.readings("nvlink_replays"):
        yield _link_errors(card, seconds)
    if card.power:
        yield trouble("power", card.power) or _power(card, neighbours)


def _growth(card: Card, key: str) -> int:
    counts = card.readings(key)
    return int(max(counts) - counts[0]) if counts else 0


def _faults(card: Card) -> Test:
    found = Findings("health")
    found.failed += [what for key, what in _FAULT_COUNTS.items() if any(card.readings(key))]
    reasons = {int(bits) for bits in card.readings("throttle_reasons")}
    found.failed += [what for bit, what in _THROTTLES.items() if any(r & bit for r in reasons)]
    found.failed += [f"Xid {xid:g}" for xid in sorted(set(card.readings("last_xid")))]
    if rows := _growth(card, "remapped_rows"):
        found.failed.append(f"{rows:,} rows were remapped during the test")
    under_load = card.soak.readings("throttle_reasons")
    if found.failed or under_load:
        rows_said = [f"{rows:g} remapped rows" for rows in card.readings("remapped_rows")[-1:]]
        xids = ["no Xid"] if card.readings("xids") else []
        found.passed.append(", ".join(["no fault or slowdown", *xids, *rows_said]))
        return found.test()
    if card.is_gpu:
        return Test("health", "not run", "NVML gave no readings under load")
    return Test("health", "note", "this device gives no readings")


def _ecc(card: Card, neighbours: list[Card]) -> Test:
    counts, mode = card.readings("ecc_corrected"), card.identity.facts.get("ecc")
    if mode == 0:
        return Test("ecc", "fail", "ECC is switched off, so memory errors would go unseen")
    if not counts:
        others_have = any(other.readings("ecc_corrected") for other in neighbours)
        if mode or others_have or limits.module(card):
            return Test("ecc", "not run", "the driver gives no counts, as with ECC switched off")
        return Test("ecc", "note", "this card has no ECC")
    grown = _growth(card, "ecc_corrected")
    detail = f"{grown:,} corrected errors during the test, and {counts[0]:,.0f} before it"
    return Test("ecc", "pass" if grown <= limits.CORRECTED_ERRORS else "fail", detail)


def _stated_limit(card: Card, key: str) -> float:
    """Newer GPUs may give a margin in place of a temperature, which is no limit."""
    return card.fact(key) if card.fact(key) in limits.PLAUSIBLE_LIMITS_C else 0


def _temperature(card: Card, neighbours: list[Card]) -> Test:
    hottest = max(card.readings("temperature_c"))
    found = Findings("temperature", f"at most {hottest:g} C")
    stated = [_stated_limit(card, key) for key in ("max_temperature_c", "slowdown_temperature_c")]
    if limit := min(filter(None, stated), default=limits.HOTTEST_C if card.is_gpu else 0):
        found.judge(hottest < limit, f"its limit is {limit:g} C")
    memory = max(card.readings("memory_temperature_c"), default=0)
    if limit := _stated_limit(card, "max_memory_temperature_c"):
        found.forbid(memory >= limit, f"its memory reached {memory:g} C, of {limit:g} allowed")
    if others := [max(r) for other in neighbours if (r := other.readings("temperature_c"))]:
        warmer = hottest - statistics.median(others)
        found.forbid(warmer > limits.WARMER_THAN_NEIGHBOURS_C, f"{warmer:g} C over its neighbours")
    return found.test()


def _settled(values: list[float]) -> float:
    """Once the card is warm. It may fail only towards the end."""
    return statistics.median(values[-max(len(values) // 4, 3) :]) if values else 0


def _clocks(card: Card, neighbours: list[Card]) -> Test:
    def period(each: Card) -> float | None:
        return 1 / clock if (clock := _settled(each.soak.readings("sm_clock_mhz"))) else None

    clock, top = _settled(card.soak.readings("sm_clock_mhz")), card.fact("max_sm_clock_mhz")
    found = Findings("clocks", f"{clock:g} MHz in the soak")
    if top:
        known = limits.module(card)
        capped = any(int(bits) & _POWER_CAP for bits in card.soak.readings("throttle_reasons"))
        lowered = card.fact("power_limit_w") < card.fact("default_power_limit_w")
        excused = capped and (lowered or not (known and known.bf16_tflop_s))
        share = limits.CAPPED_SM_CLOCK if excused else limits.SM_CLOCK
        found.judge(clock >= share * top, f"{clock / top:.0%} of its highest")
    memory, top = (
        _settled(card.soak.readings("memory_clock_mhz")),
        card.fact("max_memory_clock_mhz"),
    )
    # Cards for workstations compute in a power state whose memory clock is a few percent lower.
    share = limits.MEMORY_CLOCK if limits.module(card) else limits.SM_CLOCK
    found.forbid(0 < memory < share * top, f"its memory ran at {memory:g} of {top:g} MHz")
    speed.by_neighbours(found, card, neighbours, period, limits.BESIDE_NEIGHBOURS_UNDER_POWER)
    return found.test()


def _link_errors(card: Card, seconds: float) -> Test:
    found = Findings("link_errors")
    for key, what, most in (
        ("pcie_replays", "PCIe replays", limits.PCIE_REPLAYS_A_MINUTE * max(seconds / 60, 1)),
        ("nvlink_replays", "NVLink replays", 0),
        ("nvlink_recoveries", "NVLink recoveries", 0),
        ("nvlink_crc_errors", "NVLink CRC errors", limits.NVLINK_CRC_ERRORS_A_SECOND * seconds),
    ):
        if card.readings(key):
            found.judge(_growth(card, key) <= most, f"{_growth(card, key):,} {what}")
    return found.test()


def _power(card: Card, neighbours: list[Card]) -> Test:
    def period(each: Card) -> float | None:
        return speed.period(each.power.rates, "sustained_bf16_tflop_s") if each.power else None

    assert card.power
    watts, limit = _settled(card.power.readings("power_w")), card.fact("power_limit_w")
    clock = _settled(card.power.readings("sm_clock_mhz"))
    rate = card.power.rates.get("sustained_bf16_tflop_s", 0)
    found = Findings(
        "power", f"{rate:,.0f} TFLOP/s at {clock:g} MHz for {card.power.seconds:.0f} s"
    )
    if watts and limit:
        # Some models cannot draw that much even at their highest clock.
        flat_out = clock >= limits.MEMORY_CLOCK * card.fact("max_sm_clock_mhz") > 0
        found.judge(watts >= limits.POWER * limit or flat_out, f"{watts:g} of {limit:g} W")
    else:
        found.missing.append("NVML gave no power readings")
    speed.by_neighbours(found, card, neighbours, period, limits.BESIDE_NEIGHBOURS_UNDER_POWER)
    return found.test()
