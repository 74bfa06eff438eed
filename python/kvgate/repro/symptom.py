"""What the script tests to say that a wrong answer is still there."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kvgate.repro.recording import Recording


def _readings(place: list[int], rank: int, recording: Recording) -> Iterator[tuple[int, ...]]:
    """The indices that a finding's place may stand for. It counts by request, then by token."""
    if "q_indptr" in recording.tensors and len(place) == rank > 1:
        yield 0, int(recording.array("q_indptr")[place[0]]) + place[1], *place[2:]
    if len(place) == rank + 1 and "q" in recording.tensors:
        yield place[0] * recording.tensors["q"][3][1] + place[1], *place[2:]
    yield tuple(place[-rank:])


def _element(
    finding: Mapping[str, Any], recording: Recording, answer: Mapping[str, bytes]
) -> tuple[str, tuple[int, ...], float | str, float] | None:
    details = finding.get("details", {})
    name = details.get("tensor")
    found = re.search(rf"{name} at ((?:\w+ \d+(?:, )?)+) is ", finding["message"])
    if not found or name not in answer or not {"got", "expected", "bound"} <= details.keys():
        return None
    shape = recording.tensors[name][3]
    got = np.frombuffer(answer[name], recording.dtype(name)).reshape(shape)
    place = [int(part.split()[1]) for part in found[1].split(", ")]
    for index in _readings(place, len(shape), recording):
        inside = len(index) == len(shape) and all(map(int.__lt__, index, shape))
        if inside and np.array_equal(float(got[index]), float(details["got"]), equal_nan=True):
            return name, index, details["expected"], float(details["bound"])
    return None


def symptom_of(
    finding: Mapping[str, Any], recording: Recording, answer: Mapping[str, bytes]
) -> dict[str, Any]:
    """The worst element with its bound, where the finding has one. Otherwise the answer's hash."""
    if element := _element(finding, recording, answer):
        return {"element": element}
    written = [name for name in answer if answer[name] != recording.array(name).tobytes()]
    names = sorted({*written, *recording.outputs} & answer.keys()) or sorted(answer)
    digest = hashlib.sha256(b"".join(answer[name] for name in names)).hexdigest()
    return {"wrong_answer": (names, digest)}
