"""A kernel file. With the conventions of the kernel under test, it saves the call that it gets.

Given that kernel's answer, it writes this into the call instead, so that kvgate judges it.
"""

import ctypes
import json
import os
import pickle
from pathlib import Path

import numpy as np

import kvgate
from kvgate.arrays.numpy_arrays import view
from kvgate.repro.recording import MOST_BYTES, Recording

FOLDER = Path(os.environ["KVGATE_REPRO_FOLDER"])
CLAIMS = json.loads((FOLDER / "claims.json").read_text())


def shared_ranges(call: kvgate.Call) -> list[list[int]]:
    """The addresses of the call's tensors, joined where they overlap."""
    ranges: list[list[int]] = []
    for tensor in sorted(call.tensors.values(), key=lambda one: one.address):
        end = tensor.address + tensor.span
        if ranges and tensor.address < ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], end)
        else:
            ranges.append([tensor.address, end])
    return ranges


@kvgate.kernel(
    CLAIMS["operator"], device="cpu", features=CLAIMS["features"], declaration=CLAIMS["declaration"]
)
class Recorder:
    def query(self, call: kvgate.Call) -> None:
        fits = all(tensor.span <= MOST_BYTES for tensor in call.tensors.values())
        kvgate.require(fits, f"a tensor spans more than {MOST_BYTES >> 20} MiB")

    def plan(self, call: kvgate.Call) -> None:
        self.planned = [name for name, tensor in call.tensors.items() if tensor.address]

    def run(self, call: kvgate.Call) -> None:
        if (answer := FOLDER / "answer.pickle").exists():
            # The harness may call again with other inputs, to find where a NaN came from.
            given = pickle.loads((FOLDER / "call.pickle").read_bytes())
            for name, data in pickle.loads(answer.read_bytes()).items():
                tensor = view(call.tensors[name])
                if data != given.array(name).tobytes():
                    tensor[...] = np.frombuffer(data, tensor.dtype).reshape(tensor.shape)
            return
        ranges = shared_ranges(call)
        tensors = {}
        for name, one in call.tensors.items():
            buffer = max(i for i, (begin, _) in enumerate(ranges) if begin <= one.address)
            offset = one.address - ranges[buffer][0]
            tensors[name] = buffer, offset, one.dtype, one.shape, one.strides
        buffers = [ctypes.string_at(begin, end - begin) for begin, end in ranges]
        recording = Recording(
            buffers, tensors, call.scalars, sorted(call.features), call.outputs, self.planned
        )
        (FOLDER / "call.pickle").write_bytes(pickle.dumps(recording))
