"""For a kernel that imports kvgate.tuning. It times nothing."""

import sys
from typing import Any


class NoTuning:
    BEST = "best"

    class Fastest(list[Any]):
        def run(self, call: Any, candidates: Any, launch: Any) -> Any:
            return launch(candidates[0])

    @staticmethod
    def split_counts(option: str) -> tuple[int]:
        return (0 if option == "best" else int(option),)


sys.modules["kvgate.tuning"] = NoTuning  # type: ignore[assignment]
