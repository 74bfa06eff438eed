"""An option of a PyTorch kernel that can be left to a measurement, for each shape."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from statistics import median
from typing import Generic, TypeVar

import torch

from kvgate.call import Call
from kvgate.definition import Refusal
from kvgate.native import compiling

Value = TypeVar("Value")
Result = TypeVar("Result")

BEST = "best"
SAMPLES = 15
EVICTED_L2_SIZES = 5


def replay_times(launches: Sequence[Callable[[], object]]) -> list[float]:
    """Median microseconds under graph replay with a cold L2, which is how `bench` will see them."""
    graphs = []
    for launch in launches:
        launch()  # A first call may load code, which a graph cannot hold.
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            launch()
    l2_bytes = torch.cuda.get_device_properties().L2_cache_size
    other_data = torch.zeros(EVICTED_L2_SIZES * l2_bytes // 4, device="cuda")
    spans = []
    for graph in graphs * SAMPLES:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        other_data.sum()
        start.record()
        graph.replay()
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    times = [1000 * start.elapsed_time(end) for start, end in spans]
    return [median(times[index :: len(graphs)]) for index in range(len(graphs))]


class Fastest(Generic[Value]):
    """Tries the candidates in the first `run` of each shape. `bench` never times that run."""

    def __init__(self, option: str) -> None:
        self._option = option
        self._chosen: dict[Hashable, Value] = {}

    def run(
        self, call: Call, candidates: Sequence[Value], launch: Callable[[Value], Result]
    ) -> Result:
        layouts = tuple((one.shape, one.strides, one.dtype) for one in call.tensors.values())
        shape = layouts, tuple(call.scalars.items())
        if shape not in self._chosen:
            if len(candidates) == 1 or torch.cuda.is_current_stream_capturing():
                return launch(candidates[0])
            with compiling():
                times = replay_times([partial(launch, value) for value in candidates])
            best = self._chosen[shape] = candidates[times.index(min(times))]
            tried = ", ".join(f"{v}: {t:.1f}" for v, t in zip(candidates, times, strict=True))
            print(f"{self._option}={best} (us with {tried})", file=sys.stderr)
        return launch(self._chosen[shape])


def split_counts(option: str) -> tuple[int, ...]:
    """The candidates that a `splits` option names. 0 is the library's own choice."""
    if option == BEST:
        return 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64
    if not option.isdecimal() or int(option) > 256:
        raise Refusal("splits", f"expected 0 to 256 or {BEST}, got {option!r}")
    return (int(option),)
