"""Change points in series of times, with false steps controlled over all the series."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kvgate_reports.history.tracks import Track

FALSE_STEPS = 0.05  # The chance of any false step in a whole history, if noise is normal.
TOLERANCE = 0.02
LEAST_RUNS = 4
_LEAST_NOISE = 0.001
# A short series borrows this many degrees of freedom from the typical noise of the others.
_BORROWED_FREEDOM = 10
_FLOOR_WINDOW = 10

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Step:
    row: int
    last_before: int  # Columns of the track: a series may skip runs.
    first_after: int
    before_us: float
    after_us: float
    floor_change: float  # Of the floor kernel across the step; 0 where it was not timed.
    machine: bool  # The floor kernel's change accounts for the step.
    new: bool  # It was not to be seen before the latest run.
    undone_at: int | None  # For a slowdown, the column from which the time was back.
    undone_newly: bool

    @property
    def change(self) -> float:
        return self.after_us / self.before_us - 1


@dataclass(frozen=True)
class _Level:
    start: int
    value: float


def find_steps(tracks: list[Track], tolerance: float = TOLERANCE) -> list[list[Step]]:
    """The steps of each track."""
    points = sum(int(np.isfinite(track.times).sum()) for track in tracks)
    risk = FALSE_STEPS / (2 * max(points, 1))
    return [_of_track(track, risk, math.log1p(tolerance)) for track in tracks]


def _of_track(track: Track, risk: float, tolerance: float) -> list[Step]:
    series = []
    for row in map(int, np.flatnonzero(np.isfinite(track.times).any(axis=1))):
        timed = np.flatnonzero(np.isfinite(track.times[row]))
        # Times from different timers are never compared.
        for columns in np.split(timed, np.flatnonzero(np.diff(track.timers[row, timed])) + 1):
            if len(columns) >= LEAST_RUNS:
                values = np.log(track.times[row, columns].astype(np.float64))
                series.append((row, columns, values, _noise(values)))
    if not series:
        return []
    # SciPy and ruptures take a second to load, which `history add` need not wait for.
    from scipy.special import stdtrit

    typical = float(np.median([noise for *_, noise in series]))
    steps = []
    for row, columns, values, noise in series:
        # Successive differences overlap, which costs a third of the degrees of freedom.
        own = (len(values) - 1) * 2 / 3
        borrowed = min(_BORROWED_FREEDOM, own * (len(series) - 1))
        blended = math.sqrt((own * noise**2 + borrowed * typical**2) / (own + borrowed))
        bar = -float(stdtrit(own + borrowed, risk)) * max(noise, blended, _LEAST_NOISE)
        levels = _levels(values, bar, tolerance)
        if len(levels) > 1:
            ran_last = columns[-1] == len(track.runs) - 1
            earlier = _levels(values[:-1], bar, tolerance) if ran_last else levels
            steps += _describe(track, row, columns, levels, earlier, tolerance)
    return steps


def _noise(values: Floats) -> float:
    """The standard deviation, from differences between runs, less those of steps and spikes."""
    differences = np.abs(np.diff(values))
    usual = differences[differences <= 6 * max(np.median(differences), _LEAST_NOISE)]
    return math.sqrt(float(np.mean(usual**2)) / 2)


def _levels(values: Floats, bar: float, tolerance: float) -> list[_Level]:
    """A step must stand `bar` clear of the noise of one point, or less if it lasts."""
    if len(values) < LEAST_RUNS:
        return [_Level(0, float(np.median(values)))]
    # One odd night between ordinary ones is a spike, not two steps.
    neighbours = np.stack([np.r_[values[2], values[:-2]], values[:-1], values[1:]])
    smooth = np.median(neighbours, axis=0)
    odd = np.abs(values[:-1] - smooth)
    clean = np.r_[np.where(odd > bar / 2, smooth, values[:-1]), values[-1]]
    # Nothing follows the last run to show it a spike, so it must outdo all earlier spikes.
    jump = abs(clean[-1] - np.median(clean[-3:-1]))
    alone = jump > max(bar, 1.5 * odd.max())
    if jump > bar / 2 and abs(clean[-1] - clean[-2]) > bar / 2:
        clean = clean[:-1]
    ends = [len(clean)]
    if len(clean) >= LEAST_RUNS:
        from ruptures import KernelCPD

        ends = KernelCPD("linear", min_size=2).fit_predict((clean - clean[0]) / bar, pen=1)
    found = [_Level(int(a), float(np.median(clean[a:b]))) for a, b in pairwise([0, *ends])]
    if len(clean) < len(values) and alone and abs(values[-1] - found[-1].value) > bar:
        found.append(_Level(len(clean), float(values[-1])))
    # Measured from the last level that counted, so that small steps add up.
    levels = found[:1]
    for level in found[1:]:
        if abs(level.value - levels[-1].value) >= tolerance:
            levels.append(level)
    return levels


def _undone(levels: list[_Level], index: int, tolerance: float) -> _Level | None:
    before, after = levels[index - 1].value, levels[index].value
    back = before + min(tolerance, (after - before) / 2)
    return next((level for level in levels[index + 1 :] if level.value < back), None)


def _describe(
    track: Track,
    row: int,
    columns: NDArray[np.intp],
    levels: list[_Level],
    earlier: list[_Level],
    tolerance: float,
) -> list[Step]:
    def newly_seen(index: int) -> bool:
        rising = levels[index].value > levels[index - 1].value
        # One more run may move an old step a little, or tip it over the tolerance elsewhere.
        known = [b for a, b in pairwise(earlier) if (b.value > a.value) == rising]
        now = [b for a, b in pairwise(levels) if (b.value > a.value) == rising]
        return len(now) > len(known) and now.index(levels[index]) >= len(known)

    reads = np.log(track.reads[row, columns].astype(np.float64))
    starts = [level.start for level in levels] + [len(columns)]
    steps = []
    for index, (before, after) in enumerate(pairwise(levels), start=1):
        left = reads[max(before.start, after.start - _FLOOR_WINDOW) : after.start]
        right = reads[after.start : min(starts[index + 1], after.start + _FLOOR_WINDOW)]
        left, right = left[np.isfinite(left)], right[np.isfinite(right)]
        floor = float(np.median(right) - np.median(left)) if len(left) and len(right) else 0
        size = after.value - before.value
        undone = _undone(levels, index, tolerance) if size > 0 else None
        steps.append(
            Step(
                row=row,
                last_before=int(columns[after.start - 1]),
                first_after=int(columns[after.start]),
                before_us=math.exp(before.value),
                after_us=math.exp(after.value),
                floor_change=math.expm1(floor),
                machine=floor / size > 0.5,
                new=newly_seen(index),
                undone_at=int(columns[undone.start]) if undone else None,
                undone_newly=bool(undone and newly_seen(levels.index(undone))),
            )
        )
    return steps
