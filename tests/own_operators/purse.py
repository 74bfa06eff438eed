"""A toy operator with a state. Row 0 of the pool stands for padding, as in some engines."""

import kvgate
from kvgate import Capacity, Index, Input, Output, Requests, Size, State


@kvgate.operator(
    "toy.purse",
    axes={"payers": Requests(4), "purses": Capacity(16), "width": Size(32)},
    tensors={
        "coin": Input("fp32", "payers width"),
        "owner": Index("payers", into="purse", padding=0),
        "purse": State("fp32", "purses width"),
        "total": Output("fp32", "payers width"),
    },
)
def pay(coin, owner, purse):
    paid = owner != 0
    purse[owner[paid]] += coin[paid]
    return purse[owner] * paid[:, None]
