"""The steps in a track's times, once its cards are allowed for."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from kvgate_reports.history import machines, segments
from kvgate_reports.history.segments import CARD_SPREAD, Floats, Jump, Series
from kvgate_reports.history.tracks import Track
from kvgate_reports.medians import median_by_row

FALSE_STEPS = 0.05  # The chance of any false step in a whole track, if noise is normal.
TOLERANCE = 0.02
LEAST_RUNS = 4  # To measure a series' noise.
# With fewer, or from the first run alone, only so gross a change on a GPU is a step.
_GROSS = math.log(1.1)
_LEAST_NOISE = 0.001
_LEAST_BAR = 5  # Standard deviations.
# Where most of a kernel's or an operator's cases step together, each needs only this many.
_BAR_IN_COMPANY = 2.5
_LEAST_COMPANY = 5
# A short series borrows this many degrees of freedom from the typical noise of the others.
_BORROWED_FREEDOM = 10
_NEARBY_RUNS = 5

Columns = NDArray[np.intp]
Spikes = dict[int, float]


@dataclass(frozen=True)
class Step:
    row: int
    good: int  # The column of the last run that is surely before it,
    first: int  # of the likeliest first run after it,
    bad: int  # and of the first that is surely after it.
    change: float
    floor_change: float  # Of this row's floor kernel, beyond that of the other rows.
    undone_at: int | None  # For a slowdown, the column from which the time was back.

    def overlaps(self, other: "Step") -> bool:
        return self.good < other.bad and other.good < self.bad


@dataclass
class Steps:
    by_row: dict[int, list[Step]] = field(default_factory=lambda: defaultdict(list))
    spikes: list[tuple[int, int, float]] = field(default_factory=list)  # Row, column and size.

    def __iter__(self) -> Iterator[Step]:
        return (step for steps in self.by_row.values() for step in steps)


class Finder:
    """The track must have some time."""

    def __init__(self, track: Track, tolerance: float) -> None:
        self.track, self.tolerance = track, math.log1p(tolerance)
        self.machines = machines.of(track)
        self.values = np.log(track.times) - self.machines.expected()
        self.risk = FALSE_STEPS / (2 * max(int(np.isfinite(self.values).sum()), 1))
        lots = self.machines.lots[self.machines.of_cell]
        in_lots = _changes(self.values, lots, track.timers)
        on_cards = _changes(self.values, self.machines.of_cell, track.timers)
        noise, pairs = _spread(on_cards, median_by_row(in_lots))
        among_cards, card_pairs = _spread(in_lots, median_by_row(in_lots))
        # Where cards seldom come back, their differences cannot be told from noise.
        few = pairs < np.minimum(3, card_pairs)
        noise, pairs = np.where(few, among_cards, noise), np.where(few, card_pairs, pairs)
        self.noise, self.bars = _blend(noise, pairs, self.risk)
        cards = np.sqrt(np.maximum(among_cards**2 - noise**2, 0))
        self.card_spreads = np.fmax(np.where(card_pairs > 8, cards, 0), CARD_SPREAD)
        self._weigh_disturbances()
        self.company = self._company()

    def _weigh_disturbances(self) -> None:
        """The other rows are controls too: where most followed the floor, there is less doubt."""
        doubts = self.machines.state_doubts
        for index in np.flatnonzero(doubts > CARD_SPREAD).tolist():
            first, *others = self.machines.states[index].columns[:_NEARBY_RUNS]
            own = self.values[self.machines.of_cell[:, first] == index]
            if first and len(own) >= _LEAST_COMPANY:
                usual = median_by_row(own[:, max(first - _NEARBY_RUNS, 0) : first])
                misfits = median_by_row(np.abs(own[:, [first, *others]].T - usual))
                doubts[index] = np.fmin(doubts[index], 2 * misfits.max())

    def find(self, rows: Iterable[int]) -> Steps:
        found = Steps()
        for row in rows:
            shared = [jump for rows, jump in self.company if row in rows]
            for columns in self._stretches(row, least=2):
                jumps, spikes = self._fit(row, columns, shared)
                found.by_row[row] += self._describe(row, columns, jumps, shared)
                found.spikes += [
                    (row, int(columns[at]), math.expm1(abs(size))) for at, size in spikes.items()
                ]
        self._undo_together(found)
        return found

    def _fit(self, row: int, columns: Columns, shared: list[Jump]) -> tuple[list[Jump], Spikes]:
        values = self.values[row, columns].astype(np.float64)
        if np.ptp(values) < self.tolerance:
            return [], {}
        if len(columns) < LEAST_RUNS or not np.isfinite(self.bars[row]):
            changes = enumerate(np.diff(values).tolist(), start=1)
            gross = [(at, size) for at, size in changes if self._is_gross(row, columns, at, size)]
            return [Jump(at, at, at, size) for at, size in gross], {}
        bars = np.full(len(columns), self.bars[row])
        for jump in shared:
            bars[columns == jump.at] = _BAR_IN_COMPANY
        series = self._series(row, columns, values, float(self.noise[row]))
        jumps, spikes = segments.fit(series, bars)
        # A first run may be slow for being cold, but it is not fast by chance.
        if spikes.get(0, 0) < 0 and self._is_gross(row, columns, 1, spikes[0]):
            jumps.insert(0, Jump(1, 1, 1, -spikes.pop(0)))
        return jumps, spikes

    def _is_gross(self, row: int, columns: Columns, at: int, size: float) -> bool:
        states = self.machines.of_cell[row, columns[at - 1 : at + 1]]
        doubt = self.machines.state_doubts[states].max() if states[0] != states[1] else 0
        return self.track.latest[row].device == "cuda" and abs(size) > _GROSS + _LEAST_BAR * doubt

    def _undo_together(self, found: Steps) -> None:
        """Once most cases of a slowdown are back, the others need only be nearer to it than not."""
        together = defaultdict(list)
        for step in found:
            if step.change > 0:
                together[step.first].append(step)
        for steps in together.values():
            undone = [step.undone_at for step in steps if step.undone_at is not None]
            for step in steps if 2 * len(undone) > len(steps) else []:
                back, values = statistics.median_low(undone), self.values[None, step.row]
                (fall,) = median_by_row(values[:, step.first : back]) - median_by_row(
                    values[:, back:]
                )
                if step.undone_at is None and fall > math.log1p(step.change) / 2:
                    own = found.by_row[step.row]
                    own[own.index(step)] = replace(step, undone_at=back)

    def _stretches(self, row: int, least: int = LEAST_RUNS) -> list[Columns]:
        """Times from different timers are never compared."""
        timed = np.flatnonzero(np.isfinite(self.values[row]))
        timers = self.track.timers[row, timed]
        apart = [timed[timers == timer] for timer in np.flatnonzero(np.bincount(timers))]
        return [columns for columns in apart if len(columns) >= least]

    def _series(self, row: int, columns: Columns, values: Floats, noise: float) -> Series:
        states = self.machines.of_cell[row, columns]
        doubts = self.machines.doubts(self.machines.memory_share[row])
        variances = self.card_spreads[row] ** 2 + doubts
        return Series(values, noise, states, variances, self.machines.lots[states])

    def _company(self) -> list[tuple[set[int], Jump]]:
        """Steps in the mean of a kernel's or an operator's cases that most of them share."""
        groups = defaultdict(list)
        for row in np.flatnonzero(np.isfinite(self.bars)).tolist():
            kernel = self.track.keys[row].kernel
            groups[kernel, ""].append(row)
            groups[kernel, self.track.latest[row].operator].append(row)
        found = []
        for rows in {tuple(rows) for rows in groups.values() if len(rows) >= _LEAST_COMPANY}:
            table = self.values[list(rows)]
            present = np.maximum(np.isfinite(table).sum(axis=0), 1)
            pooled = (
                np.nansum(table - median_by_row(table)[:, None], axis=0, dtype=np.float64) / present
            )
            # Shards run on cards of their own, so one row's cards stand for the group only roughly.
            row = rows[int(np.argmax(np.isfinite(table).sum(axis=1)))]
            for columns in self._stretches(row):
                states = self.machines.of_cell[None, row, columns]
                changes = _changes(pooled[None, columns], states, 0 * states)
                noise, pairs = _spread(
                    changes, median_by_row(np.abs(np.diff(pooled[None, columns])))
                )
                (noise,), (bar,) = _blend(noise, pairs, self.risk)
                if not np.isfinite(bar):
                    continue
                series = self._series(row, columns, pooled[columns], float(noise))
                for jump in segments.fit(series, np.full(len(columns), bar))[0]:
                    at, earliest, latest = columns[list(jump[:3])].tolist()
                    before = median_by_row(table[:, max(at - _NEARBY_RUNS, 0) : at])
                    (usual,) = median_by_row(
                        (median_by_row(table[:, at : at + _NEARBY_RUNS]) - before)[None]
                    )
                    if min(abs(jump.size), usual * np.sign(jump.size)) >= 0.8 * self.tolerance:
                        found.append((set(rows), Jump(at, earliest, latest, jump.size)))
        return found

    def _describe(
        self, row: int, columns: Columns, jumps: list[Jump], shared: list[Jump]
    ) -> Iterator[Step]:
        levels = np.cumsum([0, *(jump.size for jump in jumps)]).tolist()
        counted = 0  # Each step is measured from the last level that counted, so small ones add up.
        for index, jump in enumerate(jumps, start=1):
            size = levels[index] - levels[counted]
            if abs(size) < self.tolerance:
                continue
            # A jump that is large enough alone is not blamed on the small ones before it.
            start = jump
            if abs(jump.size) < self.tolerance:
                start = next(each for each in jumps[counted:] if each.size * size > 0)
            earliest, latest = start.earliest, jump.latest
            for company in shared:
                if start is jump and company.at == columns[jump.at]:
                    ends = np.searchsorted(columns, (company.earliest, company.latest))
                    earliest, latest = max(earliest, ends[0]), min(latest, ends[1])
            back = levels[counted] + min(self.tolerance, size / 2)
            later = zip(jumps[index:], levels[index + 1 :], strict=True)
            undone = next((each.at for each, level in later if level < back), None)
            counted = index
            if size > 0 and self._only_the_floor_moved(row, columns, jump.at):
                continue
            yield Step(
                row=row,
                good=int(columns[earliest - 1]),
                first=int(columns[jump.at]),
                bad=int(columns[latest]),
                change=math.expm1(size),
                floor_change=math.expm1(self._own_floor_change(row, columns, jump.at)),
                undone_at=int(columns[undone]) if size > 0 and undone else None,
            )

    def _only_the_floor_moved(self, row: int, columns: Columns, at: int) -> bool:
        """A kernel is no slower for failing to keep up with a card's faster floor."""
        states = self.machines.of_cell[row, columns]
        cards = self.machines.cards[states]
        before = np.flatnonzero(cards[:at] == cards[at])[-_NEARBY_RUNS:]
        if not len(before) or states[before[-1]] == states[at]:
            return False
        times = self.track.times[row, columns]
        return bool(math.log(times[at] / times[before].min()) < self.tolerance / 2)

    def _own_floor_change(self, row: int, columns: Columns, at: int) -> float:
        states = self.machines.of_cell[row, columns]
        reads = np.log(self.track.reads[row, columns]) - self.machines.readings[states]
        sides = reads[None, max(at - _NEARBY_RUNS, 0) : at], reads[None, at : at + _NEARBY_RUNS]
        return float(np.nan_to_num(median_by_row(sides[1]) - median_by_row(sides[0]))[0])


def _changes(
    values: NDArray[np.floating], groups: NDArray[np.integer], timers: NDArray[np.integer]
) -> NDArray[np.floating]:
    """How far each value is from the row's last one in the same group and by the same timer."""
    keys = np.where(np.isfinite(values), groups.astype(np.int32) * 128 + timers, -1)
    order = np.argsort(keys, axis=1, kind="stable")
    keys, values = np.take_along_axis(keys, order, 1), np.take_along_axis(values, order, 1)
    changes = np.abs(np.diff(values, axis=1, prepend=np.float32(np.nan)))
    changes[:, 1:][keys[:, 1:] != keys[:, :-1]] = np.nan
    return changes


def _spread(
    changes: NDArray[np.floating], most: NDArray[np.floating]
) -> tuple[Floats, NDArray[np.intp]]:
    """Each row's standard deviation, less steps and spikes, and the changes that it rests on.

    In a pool, many of one card's changes span the same step, so `most` caps their median.
    """
    typical = np.fmax(np.fmin(median_by_row(changes), 2 * most), _LEAST_NOISE)
    usual = changes <= 6 * typical[:, None]
    pairs = usual.sum(axis=1)
    squares = np.where(usual, changes**2, 0).sum(axis=1, dtype=np.float64)
    return np.sqrt(squares / np.maximum(2 * pairs, 1)), pairs


def _blend(noise: Floats, pairs: NDArray[np.intp], risk: float) -> tuple[Floats, Floats]:
    """Each row's noise, steadied by the others', and its bar; NaN where nothing can be said."""
    # SciPy takes a while to load, which `history add` need not wait for.
    from scipy.special import stdtrit

    known = pairs > 0
    typical = float(np.median(noise[known])) if known.any() else 0.0
    # Successive differences overlap, which costs a third of the degrees of freedom.
    own = np.where(known, pairs * 2 / 3, np.nan)
    borrowed = np.minimum(_BORROWED_FREEDOM, np.nansum(own) - own)
    blended = np.sqrt((own * noise**2 + borrowed * typical**2) / (own + borrowed))
    bars = np.maximum(-stdtrit(own + borrowed, risk), _LEAST_BAR)
    return np.fmax(np.fmax(noise, blended), _LEAST_NOISE), bars
