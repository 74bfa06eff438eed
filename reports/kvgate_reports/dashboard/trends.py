"""Each kernel's time over its floor, night by night, beside the others that run the same job."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kvgate_reports.history.tracks import History, Track

Json = dict[str, object]


def panels(history: History) -> list[Json]:
    by_job: dict[tuple[str, str], list[tuple[Track, str, dict[str, int]]]] = defaultdict(list)
    for track in history.tracks:
        kernels: dict[str, dict[str, int]] = defaultdict(dict)
        for row in np.flatnonzero(np.isfinite(track.times[:, track.tonight :]).any(axis=1)):
            kernels[track.keys[row].kernel][track.keys[row].case] = int(row)
        by_job[track.device, track.job] += [(track, *each) for each in kernels.items()]
    return [
        {"device": device, "job": job, "kernels": lines}
        for (device, job), kernels in by_job.items()
        if kernels and (lines := list(_lines(kernels)))
    ]


def _lines(kernels: list[tuple[Track, str, dict[str, int]]]) -> Iterator[Json]:
    """Peers are shown on the cases that they all run, if there are any."""
    shared = set.intersection(*(set(rows) for _, _, rows in kernels))
    for track, name, rows in kernels:
        chosen = [row for case, row in rows.items() if case in shared or not shared]
        nightly = _over_floor(track, chosen)
        if nightly:
            yield {
                "name": name,
                "track": track.kernel,
                "cases": len(chosen),
                "comparable": bool(shared),
                "nights": list(nightly),
                "ratios": [round(ratio, 4) for ratio in nightly.values()],
            }


def _over_floor(track: Track, rows: list[int]) -> dict[object, float]:
    """Geometric means. A night that lacks some cases takes them as they are now, so that a change
    of suite is no change of speed."""
    logs: NDArray[np.float32] = np.full(track.times.shape, np.nan, np.float32)
    for column, run in enumerate(track.runs):
        for part in run.parts.values():
            logs[part.rows, column] = np.log(part.times / part.floors)
    logs = logs[rows]
    logs = logs[np.isfinite(logs).any(axis=1)]
    if not len(logs):
        return {}
    known = np.isfinite(logs)
    now = logs[np.arange(len(logs)), -1 - np.argmax(known[:, ::-1], axis=1)]
    changes = np.where(known, logs - now[:, None], 0).sum(axis=0).tolist()
    by_night = defaultdict(list)
    for run, change, cases in zip(track.runs, changes, known.sum(axis=0), strict=True):
        if cases:
            by_night[run.night].append(change / cases)
    return {night: float(np.exp(now.mean() + np.mean(each))) for night, each in by_night.items()}
