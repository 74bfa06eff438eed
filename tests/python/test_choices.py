"""An adapter's option takes only the values that it lists."""

import pytest

from kvgate.definition import Refusal, check_choice


@pytest.mark.parametrize(
    ("choices", "expected"),
    [(("run", "skip"), "run or skip"), (("auto", "fa2", "fa3"), "auto, fa2 or fa3")],
)
def test_another_value_is_refused_with_the_choices(choices, expected):
    for given in choices:
        check_choice("mode", given, *choices)
    with pytest.raises(Refusal, match=f"^mode: expected {expected}, got 'on'$"):
        check_choice("mode", "on", *choices)
