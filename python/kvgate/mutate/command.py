"""The flags, the draw of mutants and the report."""

import argparse
import json
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kvgate.mutate.mutants import Mutant, mutants_of
from kvgate.mutate.trial import Outcome, Setup, Workshop, read_source
from kvgate.status import BAD_INPUT, FINDINGS, INTERRUPTED, Stop

FATES = {
    "caught": "caught by the suite",
    "not_checked": "not green, since the suite could not check them",
    "missed": "MISSED by the suite, and found otherwise",
    "survived": "survived: read them, since many change nothing that matters",
    "identical": "compiled to the same bytes",
    "stillborn": "did not build or load",
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "kvgate mutate", description="Make small changes to a right kernel, and check each"
    )
    add = parser.add_argument
    add("suite", nargs="?", default="gate", metavar="SUITE")
    add("--kernel", required=True, metavar="FILE[:NAME][,option=value]")
    add("--source", action="append", type=Path, metavar="FILE", help="Default: the kernel's file")
    add("--build", metavar="COMMAND", help="Makes the kernel's file, in a copy of --root")
    add("--root", type=Path, metavar="FOLDER", help="Default: the one that holds all those files")
    add("--mutants", type=positive, default=100, metavar="N", help="Default: 100")
    add("--seed", type=int, default=0, metavar="N")
    add("--explore", type=positive, default=500, metavar="N", help="Cases for a survivor: 500")
    add("--jobs", type=positive, default=min(len(os.sched_getaffinity(0)), 8), metavar="N")
    add("--out", type=Path, metavar="FILE", help="Write every mutant's fate as JSON")
    add("--filter", action="append", default=[], metavar="GLOB", help="As for check")
    add("--shard", default="1/1", metavar="I/N", help="Only this part of the suite")
    for flag in "device", "like", "timeout":
        add(f"--{flag}", help="As for check")
    return parser.parse_args(words)


def set_up(given: argparse.Namespace) -> tuple[Setup, list[Path]]:
    """With the sources, relative to the root."""
    name = given.kernel.partition(",")[0].partition(":")[0]
    if not given.source and not name.endswith(".py"):
        raise Stop(BAD_INPUT, "a kernel that is no Python file needs --source and --build")
    files = [file.resolve() for file in (Path(name), *(given.source or [Path(name)]))]
    root = (given.root or Path(os.path.commonpath([file.parent for file in files]))).resolve()
    for file in files:
        if not file.is_relative_to(root):
            raise Stop(BAD_INPUT, f"{file} is not under --root {root}")
    if given.out and (given.out.resolve() in files or not given.out.resolve().parent.is_dir()):
        raise Stop(BAD_INPUT, f"--out: cannot write {given.out}")
    kernel, *sources = (file.relative_to(root) for file in files)
    flags = [f"--filter={glob}" for glob in given.filter]
    flags += [f"--{f}={vars(given)[f]}" for f in ("device", "like", "timeout") if vars(given)[f]]
    suite = str(Path(given.suite).resolve()) if Path(given.suite).is_file() else given.suite
    spec = f"{kernel}{given.kernel.removeprefix(name)}"
    setup = Setup(root, spec, given.build, suite, given.shard, given.explore, flags)
    return setup, list(dict.fromkeys(sources))


def report(records: list[dict[str, Any]]) -> None:
    for record in records:
        if record["fate"] in ("missed", "survived"):
            print("{fate:9}{file}:{line}  {old!r} -> {new!r}  {finding}".format(**record).rstrip())
    counts = Counter(record["fate"] for record in records)
    for fate, words in FATES.items():
        if counts[fate]:
            print(f"{counts[fate]:5} {words}")
    wrong = [record for record in records if record["fate"] in ("caught", "missed")]
    if wrong and wrong[0]["usual"] is not None:
        usual = sum(record["usual"] for record in wrong)
        print(f"Of {len(wrong)} that are known to be wrong, the usual practice catches {usual}.")


def run(given: argparse.Namespace, scratch: Path, records: list[dict[str, Any]]) -> None:
    setup, sources = set_up(given)
    every = [one for file in sources for one in mutants_of(file, read_source(setup.root / file))]
    if not every:
        raise Stop(BAD_INPUT, "the sources have nothing to change")
    drawn = random.Random(given.seed).sample(every, min(given.mutants, len(every)))
    print(f"{len(drawn)} of {len(every)} possible mutants, with seed {given.seed}", flush=True)
    shops = [Workshop(setup, scratch / str(job)) for job in range(min(given.jobs, len(drawn)))]
    with_usual = shops[0].require_right()
    free: SimpleQueue[Workshop] = SimpleQueue()
    for shop in shops:
        free.put(shop)

    def judge(mutant: Mutant) -> Outcome:
        shop = free.get()
        try:
            return shop.judge(mutant, with_usual)
        finally:
            free.put(shop)

    with ThreadPoolExecutor(len(shops)) as pool:
        for mutant, outcome in zip(drawn, pool.map(judge, drawn), strict=True):
            records.append(asdict(mutant) | asdict(outcome) | {"file": str(mutant.file)})
            print(f"{len(records)}/{len(drawn)} {outcome.fate}", file=sys.stderr)
            if given.out:
                document = {"seed": given.seed, "drawn": len(drawn), "mutants": records}
                given.out.write_text(json.dumps(document, indent=1), "utf-8")


def main(words: list[str]) -> int:
    given = parse(words)
    records: list[dict[str, Any]] = []
    try:
        with tempfile.TemporaryDirectory() as scratch:
            run(given, Path(scratch), records)
    except (Stop, OSError) as error:
        print(f"kvgate: {error}", file=sys.stderr)
        return error.status if isinstance(error, Stop) else BAD_INPUT
    except KeyboardInterrupt:
        report(records)
        return INTERRUPTED
    report(records)
    return FINDINGS if any(record["fate"] == "missed" for record in records) else 0
