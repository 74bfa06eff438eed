"""What each run's card was able to do, from the work whose code never changes."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kvgate_reports.history.runs import Part
from kvgate_reports.history.tracks import Track

Floats = NDArray[np.float64]

# All of these are logs of ratios of times.
_SAME_READING = 0.015  # A card whose floor kernel moves by more is in another state.
_SAME_COMPUTING = 0.015
_ODD_CARD = 0.1  # Cards of one model differ by less, unless something else is running.
_PASSING_RUNS = 2  # A state that is seen no more often may be a disturbance,
_DISTURBED_SHARE = 0.25  # which a kernel follows only to within this share of its size.
_UNKNOWN_MIX = 0.2  # The doubt in how much of a kernel's time follows memory, and not arithmetic.


@dataclass(eq=False)
class State:
    """One card at one speed."""

    card: str
    lot: str
    shard: int
    columns: list[int] = field(default_factory=list)
    reading: float = 0  # The floor kernel's time, over that in the first run.
    computing: float = math.nan  # The same of matrix products, or else of the SM clock's period.
    disturbance: float = 0  # How far a passing state is from the card's usual one.

    def add(self, column: int, reading: float, computing: float) -> None:
        self.columns.append(column)
        self.reading += (reading - self.reading) / len(self.columns)
        if math.isnan(self.computing):
            self.computing = computing
        elif not math.isnan(computing):
            self.computing += (computing - self.computing) / len(self.columns)


@dataclass
class Machines:
    states: list[State]
    of_cell: NDArray[np.int32]  # The state in which each row of each run was timed.
    memory_share: Floats  # Of each row's time, the share that the floor kernel needs too.
    reading_noise: float  # Between one card's runs.
    computing_noise: float

    def __post_init__(self) -> None:
        self.readings = np.array([state.reading for state in self.states])
        computing = np.array([state.computing for state in self.states])
        self._computing = np.where(np.isnan(computing), self.readings, computing)
        self.lots = np.unique([state.lot for state in self.states], return_inverse=True)[1]
        self.cards = np.unique([state.card for state in self.states], return_inverse=True)[1]
        # Without a figure for arithmetic, all that is known is that it may not have moved.
        apart = self.readings - np.nan_to_num(computing)
        usual = np.argmax([len(state.columns) for state in self.states])
        disturbances = np.array([state.disturbance for state in self.states])
        # For each state, the standard deviation of a kernel's time from what is expected of it.
        self.state_doubts = np.hypot(
            _UNKNOWN_MIX * (apart - apart[usual]), _DISTURBED_SHARE * disturbances
        )
        runs = np.array([len(state.columns) for state in self.states])
        self._computing_doubts = self.computing_noise / np.sqrt(runs)

    def expected(self) -> NDArray[np.float32]:
        """For each cell, the log of what its state should do to its time."""
        share = self.memory_share[:, None].astype(np.float32)
        reading, computing = self.readings.astype(np.float32), self._computing.astype(np.float32)
        return share * reading[self.of_cell] + (1 - share) * computing[self.of_cell]

    def doubts(self, share: float) -> Floats:
        """For each state, the variance of that figure, on a row with this memory share."""
        return np.asarray(self.state_doubts**2 + ((1 - share) * self._computing_doubts) ** 2)


class _Control:
    """A part's median log ratio to the first values of its rows."""

    def __init__(self, rows: int) -> None:
        self.first = np.full(rows, np.nan)

    def level(self, rows: NDArray[np.int32], values: NDArray[np.float32]) -> float:
        logs = np.log(values.astype(np.float64))
        ratios = logs - self.first[rows]
        known = ratios[np.isfinite(ratios)]
        level = float(np.median(known)) if len(known) else 0.0
        unseen = np.isnan(self.first[rows])
        self.first[rows[unseen]] = logs[unseen] - level
        return level if np.isfinite(logs).any() else math.nan


def of(track: Track) -> Machines:
    """The track must have some time."""
    seen = _measure(track)
    by_card: dict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
    for _, part, reading, computing in seen:
        by_card[part.head.environment.card, part.head.shard.index].append((reading, computing))
    moves = [np.subtract(b, a) for levels in by_card.values() for a, b in pairwise(levels)]
    reading_noise = _noise([move[0] for move in moves])
    computing_noise = _noise([move[1] - move[0] for move in moves])

    states: dict[State, int] = {}
    known: dict[tuple[str, int], list[State]] = defaultdict(list)
    of_cell = np.zeros(track.times.shape, np.int32)
    slack = max(_SAME_COMPUTING, 4 * computing_noise)
    for column, part, reading, computing in seen:
        environment, shard = part.head.environment, part.head.shard.index
        own = known[environment.card, shard]
        lot = str(environment.device.get("vbios", ""))
        near = [
            state
            for state in own
            if state.lot == lot
            and abs(reading - state.reading) < _SAME_READING
            and not abs(computing - state.computing) >= slack
        ]
        if not near:
            own.append(State(environment.card, lot, shard))
        state = min(near or own[-1:], key=lambda state: abs(reading - state.reading))
        state.add(column, reading, computing)
        of_cell[part.rows, column] = states.setdefault(state, len(states))
    _mark_disturbances(list(states))
    return Machines(list(states), of_cell, _memory_shares(track), reading_noise, computing_noise)


def _usual_state(states: list[State], like: State) -> State:
    """The card's commonest state."""
    own = [state for state in states if (state.card, state.shard) == (like.card, like.shard)]
    return max(own, key=lambda state: len(state.columns))


def slowness(state: State, usual: State) -> float:
    """The greater change of the two controls, with its sign."""
    changes = state.reading - usual.reading, float(np.nan_to_num(state.computing - usual.computing))
    return max(changes, key=abs)


def _mark_disturbances(states: list[State]) -> None:
    cards = Counter((state.card, state.shard) for state in states)
    middle = float(np.median([state.reading for state in states for _ in state.columns]))
    for state in states:
        if len(state.columns) > _PASSING_RUNS:
            continue
        if cards[state.card, state.shard] > 1:
            state.disturbance = abs(slowness(state, _usual_state(states, state)))
        elif abs(state.reading - middle) > _ODD_CARD:
            state.disturbance = abs(state.reading - middle)


def _measure(track: Track) -> list[tuple[int, Part, float, float]]:
    reads, maths = _Control(len(track.keys)), _Control(len(track.keys))
    seen, first_clock = [], 0.0
    for column, run in enumerate(track.runs):
        for part in run.parts.values():
            if not np.isfinite(part.times).any():
                continue
            computing = maths.level(part.rows, part.maths)
            first_clock = first_clock or part.clock
            if math.isnan(computing) and part.clock > 0:
                computing = math.log(first_clock / part.clock)
            reading = reads.level(part.rows, part.reads)
            seen.append((column, part, 0.0 if math.isnan(reading) else reading, computing))
    return seen


def _noise(moves: list[float]) -> float:
    """A standard deviation, from the median change between runs."""
    sizes = [abs(move) for move in moves if math.isfinite(move)]
    return 1.05 * float(np.median(sizes)) if len(sizes) > 2 else 0.0


def _memory_shares(track: Track) -> Floats:
    """From each row's first time, so that they do not change as runs are added."""
    shares = np.full(len(track.keys), np.nan)
    for part in (part for run in track.runs for part in run.parts.values()):
        unseen = np.isnan(shares[part.rows])
        if unseen.any():
            own = np.where(part.maths > part.reads, 0, np.minimum(part.reads / part.times, 1))
            shares[part.rows[unseen]] = own[unseen]
    return np.where(np.isnan(shares), 1, shares)
