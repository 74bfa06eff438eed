"""What a healthy card must reach with no profile. docs/qualify.md gives each limit's source."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from kvgate_reports.qualify.model import Card

# Shares of what the card says it can do.
MEMORY_RATE, HBM_RATE = 0.75, 0.8
MATRIX_RATE = 0.75
SUSTAINED_RATE = 0.9  # Of its own rate in short bursts.
LINK_RATE = 0.5
POWER = 0.75
MEMORY_CLOCK, SM_CLOCK, CAPPED_SM_CLOCK = 0.98, 0.8, 0.4

# How much longer than its neighbours a card may take.
BESIDE_NEIGHBOURS = 0.07
FOR_ANOTHER_LOT = 0.03  # More, if its VBIOS is not theirs.
BESIDE_NEIGHBOURS_UNDER_POWER = 0.12  # Where the power limit sets the clock, chips differ more.
BESIDE_NEIGHBOURS_ELSEWHERE = 0.25  # On devices whose spread nobody has measured.
HOST_RATE_OF_NEIGHBOURS = 0.6  # A PCIe generation halves it; a far socket costs less.
WARMER_THAN_NEIGHBOURS_C = 25

# The most that the row nearest to its floor may take over it, and that any row may.
OVER_FLOOR_ON_HOPPER, OVER_FLOOR_ELSEWHERE = 1.15, 2.5
ANY_ROW_OVER_FLOOR, LAUNCH_US = 2.0, 15
LONG_ROW_US = 50

LEAST_SOAK_SECONDS = 3  # A GPU is still cold before that.
HOTTEST_C = 85  # Where the card does not tell its own.
PLAUSIBLE_LIMITS_C = range(60, 130)
CORRECTED_ERRORS = 10
PCIE_REPLAYS_A_MINUTE = 8
NVLINK_CRC_ERRORS_A_SECOND = 100

_HBM_BITS = 2048
_PCIE_LANE_GB_S = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}


@dataclass(frozen=True)
class Module:
    """What is known of an SXM module beyond what every report says of it."""

    name: str  # A regular expression.
    memory_bus_bits: int
    nvlink_gb_s: float  # In one direction.
    bf16_tflop_s: float = 0  # As measured on a healthy one, which then also soaks at full clock.


_MODULES = (
    Module(r"H100 80GB HBM3$", 5120, 450, 778),
    Module(r"H200$", 6016, 450, 778),
    Module(r"\bB200$", 7680, 900),
    Module(r"A100-SXM4-\d+GB$", 5120, 300),
)


def module(card: Card) -> Module | None:
    return _module_named(card.model)


@cache
def _module_named(model: str) -> Module | None:
    return next((each for each in _MODULES if re.search(each.name, model)), None)


def least_read_rate(card: Card) -> tuple[float, float]:
    """GB/s by the memory's clock and bus, and the share of it to reach. 0 if it does not say."""
    known = module(card)
    bits = card.fact("memory_bus_bits") or (known.memory_bus_bits if known else 0)
    nominal = 2 * card.fact("max_memory_clock_mhz") * bits / 8 / 1000
    return nominal, HBM_RATE if bits >= _HBM_BITS else MEMORY_RATE


def least_generation(card: Card) -> int:
    """A server may be one PCIe generation older than its card. 0 if the card does not say."""
    own = int(card.fact("card_link_generation"))
    if not own and card.architecture:
        own = 5 if card.architecture >= 9 else 4 if card.architecture >= 8 else 3
    return max(own - 1, 0)


def pcie_rate(generation: int, lanes: float) -> float:
    return _PCIE_LANE_GB_S.get(min(generation, max(_PCIE_LANE_GB_S)), 0) * lanes


def beside(card: Card, neighbours: list[Card], usual: float = BESIDE_NEIGHBOURS) -> float:
    if not card.is_gpu:
        return BESIDE_NEIGHBOURS_ELSEWHERE
    lots = {each.identity.facts.get("vbios") for each in (card, *neighbours)}
    return usual + (FOR_ANOTHER_LOT if len(lots) > 1 else 0)


def healthy_time(times: Iterable[float]) -> float | None:
    """The neighbours' lower quartile, which holds even if most of them are slow."""
    known = sorted(times)
    return known[len(known) // 4] if known else None
