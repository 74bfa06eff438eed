"""What changed about a machine between two runs."""

from kvgate_reports.results import Environment

# Two healthy H100s differed by up to 3.2% on a row beyond what their floor kernels did. A log.
CARD_DIFFERENCE = 0.035
_SETTINGS = ("driver", "toolkit", "vbios", "power_limit", "clock")
# A GPU's clock moves by a few steps with its temperature.
_CLOCK_SLACK = 0.02


def changes(old: Environment, new: Environment) -> list[str]:
    found = []
    for before, after in ((old.device, new.device), (old.readings, new.readings)):
        for key in sorted(before.keys() & after.keys()):
            a, b = before[key], after[key]
            if a == b or not any(word in key for word in _SETTINGS):
                continue
            if not ("clock" in key and _close(a, b)):
                found.append(f"{key.replace('_', ' ')} changed from {a} to {b}")
    if old.card != new.card and old.model == new.model:
        found.append("another card of the same model")
    return found


def _close(a: object, b: object) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return abs(b - a) <= _CLOCK_SLACK * a
    return False
