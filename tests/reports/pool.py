"""Made-up nightly timings from a pool of cards. As a program: pool.py FOLDER NIGHTS CASES CARDS."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from generated import case_ids, commit_of, document, kernel, save, timed


@dataclass
class Night:
    card: int
    commit: int
    code: dict[str, float] = field(default_factory=dict)  # Scales the cases whose ids hold a word.
    load: float = 1  # Scales every time, the floor kernel's too.
    floor: float = 1  # Scales the floor kernel's alone.
    name: str = "mine"


class Pool:
    """Every fourth card is of another lot, whose rows are up to 3% slower than its floor says."""

    def __init__(self, folder, nights, cards, seed=0, cases=20):
        self.folder, self.ids = folder, case_ids(cases)
        self.random = np.random.default_rng(seed)
        self.usual = self.random.uniform(85, 130, cases)
        self.lot = self.random.uniform(1.01, 1.045, cases)
        self.speeds = {}
        self.nights = [Night(int(self.random.integers(cards)), night) for night in range(nights)]

    def change(self, first, stop=None, **changes):
        for night in self.nights[first:stop]:
            vars(night).update(changes)

    def write(self, number, suffix=""):
        night, random = self.nights[number], self.random
        if night.card not in self.speeds:
            self.speeds[night.card] = (
                random.normal(1, 0.005),
                random.normal(1, 0.002, len(self.ids)),
            )
        memory, own = self.speeds[night.card]
        other_lot = night.card % 4 == 3
        times = self.usual * memory * own * (self.lot if other_lot else 1) * night.load
        floor = 80 * memory * (1.015 if other_lot else 1) * night.load * night.floor
        records = []
        for case, time in zip(self.ids, times * random.normal(1, 0.002, len(times)), strict=True):
            code = np.prod([factor for word, factor in night.code.items() if word in case])
            read = round(floor * random.normal(1, 0.002), 3)
            records.append(timed(case, [time * code], read, night.name))
        device = {"uuid": f"GPU-{night.card}", "vbios": "B" if other_lot else "A"}
        content = document(records, number, device, kernels=[kernel(night.name)])
        content["environment"]["commit"] = commit_of(night.commit)
        save(self.folder / f"{number:03}{suffix}.json", content)

    def write_all(self):
        for number in range(len(self.nights)):
            self.write(number)


if __name__ == "__main__":
    nights, cases, cards = map(int, sys.argv[2:])
    pool = Pool(Path(sys.argv[1]), nights, cards, cases=cases)
    pool.change(nights // 3, code={"kv=fp8": 0.9})
    pool.change(nights * 9 // 10, code={"kv=fp8": 0.9, "page=64": 1.06})
    pool.write_all()
