"""Steps in one series of log times that was measured on several cards.

A time is the code's level, plus an offset for the card's lot, plus one for the card's state, plus
noise. The offsets are random effects: a card that ran on both sides of a step has its own taken
out exactly, and one that is new is given the doubt that cards of one model differ by. Steps and
spikes are added to a generalised least-squares fit while they are significant.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]

# Two lots of H100 differed by up to 3.2% on a row, beyond what their floor kernels did. With
# these, a step that comes with a card of a new lot must be over 4%.
CARD_SPREAD, LOT_SPREAD = 0.005, 0.0045
_FIRST_STEP = 2  # One run alone is no level to start from.
_MOST_TERMS = 60
_TRIAL_BAR = 3.5  # A term is tried from here, since both edges of a short rise start out weak.
# A step may lie wherever its chi-square is within this of the best. Cards' tails are heavier.
_DOUBT, _DOUBT_ON_CARDS = 14, 22


class Term(NamedTuple):
    at: int
    spike: bool  # It moves that run alone. A step moves it and all after it.


class Jump(NamedTuple):
    at: int  # The likeliest first run after it,
    earliest: int  # and the range that holds the true one.
    latest: int
    size: float


@dataclass
class Series:
    values: Floats
    noise: float
    states: Integers  # For each value, from 0.
    variances: Floats  # Of each state's offset.
    lots: Integers  # For each value.

    @cached_property
    def _shrinks(self) -> Floats:
        """For each value, what its state's sum is weighted by in the inverse covariance."""
        counts = np.bincount(self.states, minlength=len(self.variances))
        return np.asarray((self.variances / (self.noise**2 + counts * self.variances))[self.states])

    def solve(self, vector: Floats) -> Floats:
        """The inverse covariance times a vector."""
        sums = np.bincount(self.states, vector)[self.states]
        return np.asarray((vector - self._shrinks * sums) / self.noise**2)

    @cached_property
    def weights(self) -> Floats:
        """x' V^-1 x for a step at each place, and for a spike at each place."""
        order = np.argsort(self.states, kind="stable")
        ends = np.cumsum(np.bincount(self.states))
        later = np.empty(len(order))  # How many values of the same state there are from here on.
        later[order] = ends[self.states[order]] - np.arange(len(order))
        steps = _from_here_on(1 - self._shrinks * (2 * later - 1))
        return np.concatenate([steps, 1 - self._shrinks]) / self.noise**2


class _Fit:
    def __init__(self, series: Series) -> None:
        self.series, self.count = series, len(series.values)
        seen = np.flatnonzero(np.bincount(series.lots)).tolist()
        lots = seen if len(seen) > 1 else []
        fixed = [np.ones(self.count), *((series.lots == lot).astype(float) for lot in lots)]
        self.fixed = np.array(fixed)
        self.priors = [0.0] + [LOT_SPREAD**-2] * len(lots)
        self.fixed_products = [self._products(column) for column in fixed]
        self.term_products: dict[Term, Floats] = {}
        self.value_products = self._products(series.values - series.values[0])

    def _products(self, vector: Floats) -> Floats:
        """x' V^-1 vector for a step at each place, and for a spike at each place."""
        solved = self.series.solve(vector)
        return np.concatenate([_from_here_on(solved), solved])

    def place(self, term: Term) -> int:
        return term.at + self.count * term.spike

    def scan(self, terms: list[Term]) -> tuple[Floats, Floats]:
        """The size of each of the terms, and the chi-square that each other one would gain."""
        for term in terms:
            if term not in self.term_products:
                runs = np.arange(self.count)
                column = runs == term.at if term.spike else runs >= term.at
                self.term_products[term] = self._products(column.astype(float))
        products = np.array([*self.fixed_products, *(self.term_products[t] for t in terms)])
        both = np.vstack([products, self.value_products])
        places = [self.place(term) for term in terms]
        moments = np.hstack([both[:, self.count :] @ self.fixed.T, both[:, places]])
        inverse = np.linalg.inv(moments[:-1] + np.diag(self.priors + [0.0] * len(terms)))
        sizes = inverse @ moments[-1]
        left = self.series.weights - ((inverse @ products) * products).sum(axis=0)
        free = left > 1e-7 * self.series.weights  # The others are sums of terms that are there.
        gains = (self.value_products - sizes @ products) ** 2 / np.where(free, left, np.inf)
        gains[:_FIRST_STEP] = gains[-1] = 0  # A spike in the last run cannot be told from a step.
        return sizes[len(self.fixed) :], gains


def fit(series: Series, bars: Floats) -> tuple[list[Jump], dict[int, float]]:
    """The steps, and each spike's size. A step must stand its place's bar clear of the noise."""
    model, count = _Fit(series), len(series.values)
    needed = np.concatenate([bars, np.full(count, bars.max())]) ** 2
    terms = _grow(model, [], np.minimum(needed, _TRIAL_BAR**2))
    if not terms:
        return [], {}
    terms = _prune(model, _as_steps(model, terms), needed)
    if (rejoined := _as_steps(model, terms)) != terms:
        terms = _prune(model, rejoined, needed)
    doubt = _DOUBT_ON_CARDS if series.states.any() else _DOUBT
    jumps, spikes = [], {}
    edges = [0, *(term.at for term in terms if not term.spike), count]
    for term, size in zip(terms, model.scan(terms)[0].tolist(), strict=True):
        if term.spike:
            spikes[term.at] = size
            continue
        gains = model.scan([other for other in terms if other != term])[1]
        # A step explains nothing beyond its neighbours, and can do without a spike at its edge.
        index = edges.index(term.at)
        start, stop = max(edges[index - 1] + 1, _FIRST_STEP), edges[index + 1]
        near = start + np.flatnonzero(gains[start:stop] >= gains[term.at] - doubt)
        jumps.append(Jump(term.at, int(near[0]), int(near[-1]), size))
    return jumps, spikes


def _grow(model: _Fit, terms: list[Term], needed: Floats) -> list[Term]:
    while len(terms) < min(_MOST_TERMS, model.count // 2):
        gains = model.scan(terms)[1]
        best = int(np.argmax(np.where(gains > needed, gains, 0)))
        if gains[best] <= needed[best]:
            break
        terms = [*terms, Term(best % model.count, best >= model.count)]
    return sorted(terms)


def _prune(model: _Fit, terms: list[Term], needed: Floats) -> list[Term]:
    """Moves each term to its best place, and drops the weakest, until all are significant."""
    terms = list(terms)
    for _ in range(2 * _MOST_TERMS):
        strengths, moved = [], False
        for index, term in enumerate(terms):
            gains = model.scan(terms[:index] + terms[index + 1 :])[1]
            place = model.place(term)
            if not term.spike:
                best = int(np.argmax((gains - needed)[: model.count]))
                if gains[best] - needed[best] > gains[place] - needed[place] + 1e-6 and gains[best]:
                    terms[index], place, moved = Term(best, False), best, True
            strengths.append(gains[place] / needed[place])
        if strengths and min(strengths) <= 1:
            del terms[int(np.argmin(strengths))]
        elif not moved:
            break
    return sorted(terms)


def _as_steps(model: _Fit, terms: list[Term]) -> list[Term]:
    """Spikes in a row are a short level, and so is one that lies on the way up or down a step."""
    sizes = dict(zip(terms, model.scan(terms)[0].tolist(), strict=True))
    found = set()
    for term, size in sizes.items():
        if not term.spike or term.at < _FIRST_STEP:
            found.add(term)
            continue
        beside = (sizes.get(Term(term.at + side, True), 0) for side in (-1, 1))
        rise_here, rise_next = (sizes.get(Term(term.at + side, False), 0) for side in (0, 1))
        on_the_way = size * rise_here < 0 or size * rise_next > 0
        if on_the_way or any(size * other > 0 for other in beside):
            found |= {Term(term.at, False), Term(term.at + 1, False)}
        else:
            found.add(term)
    # Two steps say all that a spike between them would.
    return sorted(
        term
        for term in found
        if not (term.spike and {Term(term.at, False), Term(term.at + 1, False)} <= found)
    )


def _from_here_on(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]
