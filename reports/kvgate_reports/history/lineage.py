"""Follows a job when its kernel is renamed, or when it gains or loses one."""

import statistics
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import pairwise

from kvgate_reports.results import Results

Names = tuple[str, ...]


def successors(heads: Mapping[Names, Sequence[Results]]) -> dict[Names, Names]:
    """For each set of kernels that a job has run, the set that it runs now in that one's place."""
    ordered = {names: sorted(runs, key=lambda run: run.started) for names, runs in heads.items()}
    lines: list[list[Names]] = []
    for names in sorted(ordered, key=lambda names: ordered[names][0].started):
        fits = [line for line in lines if _continues(line, names, ordered)]
        if fits:
            max(fits, key=lambda line: _affinity(line[-1], names, ordered)).append(names)
        else:
            lines.append([names])
    return {
        names: max(line, key=lambda each: ordered[each][-1].started)
        for line in lines
        for names in line
    }


def renames(old: Names, new: Names) -> dict[str, str]:
    gone, come = set(old) - set(new), set(new) - set(old)
    return {gone.pop(): come.pop()} if len(gone) == len(come) == 1 else {}


def _affinity(old: Names, new: Names, heads: Mapping[Names, list[Results]]) -> tuple[object, ...]:
    """A kernel in common, then the same file, then the later run."""
    files = [{kernel.given for kernel in heads[names][-1].subjects} for names in (old, new)]
    return len(set(old) & set(new)), len(files[0] & files[1]), heads[old][-1].started


def _continues(line: list[Names], names: Names, heads: Mapping[Names, list[Results]]) -> bool:
    """Did these kernels run in place of the line's, and never beside them?"""
    if not (set(line[-1]) & set(names) or renames(line[-1], names)):
        return False
    first, last = heads[names][0], heads[names][-1]
    others = sorted((run for each in line for run in heads[each]), key=lambda run: run.started)
    before = [run for run in others if run.started <= last.started]
    if not before or before[-1].started >= first.started:
        return False
    nights = sorted({run.started.date() for run in before})[-15:]
    gaps = [b - a for a, b in pairwise(nights)] or [timedelta(days=1)]
    due = first.started.date() - nights[-1] >= statistics.median_low(gaps)
    # A job that runs on each commit is due whenever there is a new one.
    commit = first.environment.commit
    several_a_day = len({run.environment.commit for run in before}) > len(
        {run.started.date() for run in before}
    )
    return due or (several_a_day and all(run.environment.commit != commit for run in others))
