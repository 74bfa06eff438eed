"""Which changes to a kernel's declaration make the checks easier to pass."""

from collections.abc import Iterator

from kvgate_reports.results import Kernel

# From the strictest value to the loosest. docs/kernels.md gives their meanings.
_RANKS = {
    "lse_alibi": ("exact", "shifted"),
    "workspace": ("arbitrary", "zeroed_once", "zeroed_each_call"),
    "determinism": ("batch_invariant", "rerun", "none"),
    "scores": ("fp32", "fp8_mma"),
    "q_scaling": ("exact", "rounded"),
    "dequantise": ("exact", "rounded"),
    "probabilities": ("fp32", "fp16", "output", "bf16", "e4m3"),
    "normaliser": ("exact", "rounded"),
    "partials": ("fp32", "output"),
    "exp": ("hardware", "polynomial"),
    "arithmetic": ("fp32", "tensor_core", "fp8_tensor_core"),
}
_LARGER_IS_LOOSER = ("overhang", "row_alignment", "alignment", "padding")


def is_looser(key: str, old: str, new: str) -> bool:
    if old in _RANKS.get(key, ()) and new in _RANKS[key]:
        return _RANKS[key].index(new) > _RANKS[key].index(old)
    if old.isdecimal() and new.isdecimal():
        if key == "prescale":  # A smaller factor lets more probabilities underflow.
            return int(new) < int(old)
        if key == "split_tile":  # The smaller the tile, the more turns; 0 is none.
            return int(new) > 0 and not 0 < int(old) <= int(new)
        return key.partition(".")[0] in _LARGER_IS_LOOSER and int(new) > int(old)
    return key == "logits_tail" and new == "garbage"


def changes(base: Kernel, new: Kernel) -> Iterator[tuple[bool, str]]:
    """Each change, and whether it loosens what the kernel is held to."""
    for operator, before in base.operators.items():
        after = new.operators.get(operator)
        if after is None:
            yield True, f"{operator}: no longer implemented"
            continue
        if lost := sorted(set(before.features) - set(after.features)):
            yield True, f"{operator}: no longer accepts {', '.join(lost)}"
        for key in sorted(before.declaration | after.declaration):
            absent = "0" if key.startswith("padding.") else "unstated"
            old, now = before.declaration.get(key, absent), after.declaration.get(key, absent)
            if old != now:
                yield is_looser(key, old, now), f"{operator}: {key} went from {old} to {now}"


def gains_features(base: Kernel, new: Kernel, operator: str) -> bool:
    before, after = base.operators.get(operator), new.operators.get(operator)
    return bool(before and after and set(before.features) < set(after.features))
