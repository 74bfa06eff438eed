"""The flags, the draw of mutants and the report."""

import argparse
import hashlib
import json
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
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
    add("--resume", action="store_true", help="Keep the fates that --out has already")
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


def digest_of(setup: Setup, sources: list[Path], seed: int) -> str:
    """Of what decides the mutants and their fates, as far as the flags tell."""
    texts = [read_source(setup.root / file) for file in sources]
    return hashlib.sha256(ascii((replace(setup, root=Path()), texts, seed)).encode()).hexdigest()


def earlier_records(out: Path | None, digest: str) -> list[dict[str, Any]]:
    if out is None:
        raise Stop(BAD_INPUT, "--resume needs --out")
    if not out.exists():
        return []
    try:
        document = json.loads(out.read_bytes())
        earlier_digest, records = document["digest"], list(document["mutants"])
    except (ValueError, KeyError, TypeError) as error:
        raise Stop(BAD_INPUT, f"--resume: {out} is no output of `kvgate mutate`") from error
    if earlier_digest != digest:
        raise Stop(BAD_INPUT, f"--resume: {out} is of other sources, flags or seed")
    return records


def run(given: argparse.Namespace, scratch: Path, records: list[dict[str, Any]]) -> None:
    setup, sources = set_up(given)
    every = [one for file in sources for one in mutants_of(file, read_source(setup.root / file))]
    if not every:
        raise Stop(BAD_INPUT, "the sources have nothing to change")
    # A larger draw begins with the smaller one.
    drawn = random.Random(given.seed).sample(every, len(every))[: given.mutants]
    digest = digest_of(setup, sources, given.seed)
    records += earlier_records(given.out, digest) if given.resume else []
    left = drawn[len(records) :]
    print(f"{len(drawn)} of {len(every)} possible mutants, with seed {given.seed}", flush=True)
    if not left:
        return
    shops = [Workshop(setup, scratch / str(job)) for job in range(min(given.jobs, len(left)))]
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
        for mutant, outcome in zip(left, pool.map(judge, left), strict=True):
            records.append(asdict(mutant) | asdict(outcome) | {"file": str(mutant.file)})
            print(f"{len(records)}/{len(drawn)} {outcome.fate}", file=sys.stderr)
            if given.out:
                header = {"seed": given.seed, "drawn": len(drawn), "digest": digest}
                partial = given.out.with_name(given.out.name + ".partial")
                partial.write_text(json.dumps(header | {"mutants": records}, indent=1), "utf-8")
                partial.replace(given.out)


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
