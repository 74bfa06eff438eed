"""A toy operator whose names no part of kvgate knows: each lane's mean over its run of beads."""

import numpy as np

import kvgate
from kvgate import Index, Input, Length, Lengths, Output, Requests, Size, Tile


@kvgate.operator(
    "toy.beads",
    axes={
        "lanes": Requests(3),
        "run": Length("9:4:0"),
        "knot": Tile(4),
        "hue": Size(16, multiple=8),
    },
    tensors={
        "tint": Input("fp32", "lanes hue"),
        "jar": Input("fp32", "8 knot hue"),
        "string": Index("lanes run/knot", into="jar"),
        "count": Lengths("lanes"),
        "shade": Output("fp32", "lanes hue"),
    },
    bound=kvgate.Tolerance(rtol=1e-5, atol=1e-5),
)
def beads(tint, jar, string, count):
    rows = jar[string].reshape(len(count), -1, tint.shape[1])
    live = np.arange(rows.shape[1]) < count[:, None]
    return tint + (rows * live[..., None]).sum(1) / np.maximum(count, 1)[:, None]
