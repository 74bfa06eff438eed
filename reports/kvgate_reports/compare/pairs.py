"""Which kernel of which results is compared with which."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kvgate_reports.results import Kernel, Record, Results, gravest
from kvgate_reports.status import BadInput

Key = tuple[str, str]  # Case and check.


@dataclass(frozen=True)
class Side:
    run: Results
    kernel: Kernel

    @cached_property
    def records(self) -> dict[Key, Record]:
        own = gravest(record for record in self.run.results if record.kernel == self.kernel.name)
        return {(record.case, record.check): record for record in own}


@dataclass(frozen=True)
class Pair:
    base: Side
    new: Side

    @property
    def interleaved(self) -> bool:
        return self.base.run is self.new.run

    @property
    def added(self) -> bool:
        """Has only the new run this kernel?"""
        return self.base.kernel not in self.base.run.kernels

    def timed(self) -> Iterator[tuple[Key, Record, Record]]:
        """The base's and the new record of each case whose times can be compared."""
        for key, new in self.new.records.items():
            old = self.base.records.get(key)
            if old and old.timed and new.timed and old.timed.timer == new.timed.timer:
                yield key, old, new


def within(run: Results) -> list[Pair]:
    """The subject against each kernel that `bench --against` named."""
    others = [kernel for kernel in run.kernels if kernel.role == "against"]
    if not others or not run.subjects:
        raise BadInput("one file is enough only if `kvgate bench --against` wrote it; give two")
    return [Pair(Side(run, other), Side(run, new)) for new in run.subjects for other in others]


def between(base: Results, new: Results, other_device: bool) -> list[Pair]:
    if (base.command == "bench") != (new.command == "bench"):
        raise BadInput(f"the base is from `{base.command}` and the new run from `{new.command}`")
    if base.environment.model != new.environment.model and not other_device:
        raise BadInput(
            f"the base ran on {base.environment.model} and the new run on"
            f" {new.environment.model}; pass --other-device to compare them anyway"
        )
    if base.shard != new.shard:
        shards = " and ".join(f"{run.shard.index}/{run.shard.count}" for run in (base, new))
        raise BadInput(f"these are shards {shards}; give the same shard, or folders of shards")
    if len(base.subjects) == len(new.subjects) == 1:
        return [Pair(Side(base, base.subjects[0]), Side(new, new.subjects[0]))]
    if not base.subjects:
        return []
    names = dict.fromkeys(kernel.name for kernel in (*base.subjects, *new.subjects))
    return [Pair(_side(base, name), _side(new, name)) for name in names]


def _side(run: Results, name: str) -> Side:
    """A kernel that the run lacks has no operators and no records."""
    named = (kernel for kernel in run.subjects if kernel.name == name)
    return Side(run, next(named, Kernel(name, "subject", {})))
