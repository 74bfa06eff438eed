"""Which kernel of which results is compared with which."""

from dataclasses import dataclass
from functools import cached_property

from kvgate_reports.results import Kernel, Record, Results
from kvgate_reports.status import BadInput

Key = tuple[str, str]  # Case and check.


@dataclass(frozen=True)
class Side:
    run: Results
    kernel: Kernel

    @cached_property
    def records(self) -> dict[Key, Record]:
        return {(r.case, r.check): r for r in self.run.results if r.kernel == self.kernel.name}


@dataclass(frozen=True)
class Pair:
    base: Side
    new: Side

    @property
    def interleaved(self) -> bool:
        return self.base.run is self.new.run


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
    # A kernel that the new run lacks has no operators and no records, so its cases vanish.
    by_name = {kernel.name: kernel for kernel in new.subjects}
    return [
        Pair(Side(base, old), Side(new, by_name.get(old.name, Kernel(old.name, "subject", {}))))
        for old in base.subjects
    ]
