"""Which changes to a kernel's declaration make the checks easier to pass."""

from collections.abc import Iterator, Mapping

from kvgate_reports.results import Kernel, Record, Results

Declaration = Mapping[str, str]

# From the strictest value to the loosest. docs/kernels.md gives their meanings.
_RANKS = {
    "lse_alibi": ("exact", "shifted"),
    "workspace": ("arbitrary", "zeroed_once", "zeroed_each_call"),
    "determinism": ("batch_invariant", "rerun", "none"),
    "scores": ("fp32", "fp8_mma"),
    "q_scaling": ("exact", "rounded", "int8"),
    "dequantise": ("exact", "rounded"),
    "probabilities": ("fp32", "fp16", "output", "bf16", "e4m3"),
    "normaliser": ("exact", "rounded"),
    "partials": ("fp32", "output"),
    "page_tail": ("any", "finite"),
    "freed_pages": ("any", "finite"),
    "exp": ("hardware", "polynomial"),
    "null_slot": ("untouched", "scratch"),
    "carry": ("fp32", "rounded"),
    "products": ("fp32", "rounded"),
    "arithmetic": ("fp32", "tensor_core", "fp8_tensor_core"),
}
_LARGER_IS_LOOSER = ("overhang", "row_alignment", "alignment", "padding")
# Each of their values is checked as strictly as the others.
_CONVENTIONS = ("lse_base", "lse_empty", "lse_layout", "lse_sink", "top_p_mass", "compiles_on")
_UNSTATED = "unstated"


def is_looser(key: str, old: str, new: str) -> bool:
    """A change that is not known to be harmless counts as looser."""
    if key == "oldest_gpu":
        return old != _UNSTATED and (new == _UNSTATED or new > old)
    if key in _CONVENTIONS or new == _UNSTATED:
        return False
    if key == "logits_tail":
        return new == "garbage"
    if key == "ties":
        return new == "any"
    if old == _UNSTATED:  # The key is newer than the kvgate that wrote the base.
        return new in _RANKS.get(key, ())[1:]
    if old in _RANKS.get(key, ()) and new in _RANKS[key]:
        return _RANKS[key].index(new) > _RANKS[key].index(old)
    if old.isdecimal() and new.isdecimal():
        if key == "prescale":  # A smaller factor lets more probabilities underflow.
            return int(new) < int(old)
        if key == "split_tile":  # The smaller the tile, the more turns; 0 is none.
            return int(new) > 0 and not 0 < int(old) <= int(new)
        if key.partition(".")[0] in _LARGER_IS_LOOSER:
            return int(new) > int(old)
    return True


def value_of(declaration: Declaration, key: str) -> str:
    return declaration.get(key, "0" if key.startswith("padding.") else _UNSTATED)


def differences(old: Declaration, new: Declaration) -> Iterator[tuple[str, bool, str]]:
    """Each key that changed, whether that loosens it, and the change in words."""
    for key in sorted(old.keys() | new.keys()):
        before, after = value_of(old, key), value_of(new, key)
        if before != after:
            yield key, is_looser(key, before, after), f"{key} went from {before} to {after}"


def static(kernel: Kernel, operator: str) -> dict[str, str]:
    support = kernel.operators.get(operator)
    return support.declaration if support else {}


def judged_by(kernel: Kernel, record: Record) -> dict[str, str]:
    """The static declaration, with what `query` changed for this case."""
    return static(kernel, record.operator) | (record.declaration or {})


def changes(base: Kernel, new: Kernel) -> Iterator[tuple[bool, str]]:
    """Each change to what the kernel states statically, and whether it loosens it."""
    for operator, before in base.operators.items():
        after = new.operators.get(operator)
        if after is None:
            yield True, f"{operator}: no longer implemented"
            continue
        if lost := sorted(set(before.features) - set(after.features)):
            yield True, f"{operator}: no longer accepts {', '.join(lost)}"
        for _, looser, words in differences(before.declaration, after.declaration):
            yield looser, f"{operator}: {words}"


def redefined(base: Results, new: Results) -> list[str]:
    """Users' operators whose description, reference or bound is no longer the same."""
    both = base.operators.keys() & new.operators.keys()
    return sorted(name for name in both if base.operators[name].hash != new.operators[name].hash)


def gains_features(base: Kernel, new: Kernel, operator: str) -> bool:
    before, after = base.operators.get(operator), new.operators.get(operator)
    return bool(before and after and set(before.features) < set(after.features))
