"""kvgate init: finds by trial what a plain function takes, and writes kvgate.toml.

Only an exception or a refusal narrows the kernel, and only a convention is declared for it. A wrong
answer is reported, and stays in the suites.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvgate import project
from kvgate.programs import run_kvgate
from kvgate.status import BAD_INPUT, FINDINGS, Stop

Record = dict[str, Any]
Axes = dict[str, str]

FEATURES = {"fp16": {"kv": "fp16"}}
SIZES = {
    "dim": ["128", "64", "256", "80", "512"],
    "page": ["16", "1", "32", "64", "128", "256", "48"],
    "kv_heads": ["8", "1", "2", "4", "32"],
}
REQUESTS = {"batch": "3", "len": "70:1:300"}


@dataclass
class Trials:
    """Runs `kvgate check` on the kernel, under the settings so far."""

    settings: project.Settings
    flags: list[str]
    folder: Path

    def check(self, operators: list[str], cases: list[Axes]) -> dict[str, Any]:
        """The results, in which each record also has its case's `axes`."""
        pairs = [",".join(f"{axis}={value}" for axis, value in case.items()) for case in cases]
        # In a suite a case may be unsupported, as one that is named may not.
        ids = [f"{operator}/{axes}" for operator in operators for axes in pairs]
        suite, out = self.folder / "trials.json", self.folder / "results.json"
        groups = [{"name": str(number), "case": case} for number, case in enumerate(ids)]
        suite.write_text(json.dumps({"groups": groups}))
        kernel = "--kernel", project.kernel_of(self.settings)
        flags = *self.flags, "--check=values", "--once", "--out", out
        done = run_kvgate("check", suite, *kernel, *flags)
        document: dict[str, Any] = json.loads(out.read_bytes()) if out.exists() else {}
        if not document.get("results"):
            raise Stop(done.returncode, done.stderr.strip())
        listed = json.loads(run_kvgate("list", "cases", suite, "--json").stdout)
        axes = {case["case"]: case["axes"] for case in listed}
        for record in document["results"]:
            record["axes"] = axes[record["case"]]
        return document


def raised(record: Record) -> bool:
    return "finding" in record and record["finding"]["kind"] == "error"


def declare_convention(record: Record, settings: project.Settings) -> bool:
    """If one explains the record's finding, at no cost in accuracy."""
    details = record.get("finding", {}).get("details", {})
    if "passes_with" not in details or "gives_up" in details:
        return False
    pairs = (pair.split("=") for pair in details["passes_with"].split(","))
    settings.setdefault("declaration", {}).update(pairs)
    return True


def first_that_runs(trials: Trials) -> Record:
    starts = [
        REQUESTS | {"page": page, "table": table}
        for page in ("16", "1", "64", "256")
        for table in ("dense", "csr")
    ]
    document = trials.check(["paged_attention", "mla_decode"], starts)
    records: list[Record] = document["results"]
    (kernel, *_) = document["kernels"][0]["operators"].values()
    if not kernel["version"].startswith("like "):
        raise Stop(BAD_INPUT, "kvgate: init is for plain functions, and this one has a decorator")
    trials.settings.setdefault("like", kernel["version"].split()[1])
    for record in records:
        if record["verdict"] in ("pass", "fail") and not raised(record):
            return record
    reasons = {r.get("finding", {}).get("message") or r.get("reason", "") for r in records}
    raise Stop(
        FINDINGS, "\n  ".join(["kvgate: it ran on none of the usual shapes", *sorted(reasons)])
    )


def try_sizes(trials: Trials) -> list[Record]:
    """Sets `only` and `features`, and gives the records of the trials."""
    first = first_that_runs(trials)
    declare_convention(first, trials.settings)
    base = REQUESTS | {axis: first["axes"][axis] for axis in ("page", "table")}
    sizes = {axis: values for axis, values in SIZES.items() if axis in first["axes"]}
    changes = [{axis: value} for axis, values in sizes.items() for value in values]
    changes += [*FEATURES.values(), {"len": "70:0:300"}]
    trials.settings["features"] = list(FEATURES)
    records: list[Record] = trials.check(
        [first["operator"]], [base | change for change in changes]
    )["results"]

    def raises(change: Axes) -> bool:
        return any(record["axes"] == first["axes"] | change for record in records if raised(record))

    trials.settings["features"] = [name for name, change in FEATURES.items() if not raises(change)]
    for axis in sizes.keys() & {"dim", "page"}:
        taken = [int(value) for value in sizes[axis] if not raises({axis: value})]
        if len(taken) < len(sizes[axis]):
            trials.settings.setdefault("only", {})[axis] = sorted(taken)
    return records


def report(records: list[Record], settings: project.Settings) -> int:
    """Declares the conventions that explain a finding, and says what is left."""
    left: dict[str, str] = {}
    for record in records:
        if (finding := record.get("finding")) is None or declare_convention(record, settings):
            continue
        axes = record["axes"]
        narrowed = any(
            int(axes[axis]) not in values for axis, values in settings.get("only", {}).items()
        )
        if raised(record) and (narrowed or axes["kv"] not in ("bf16", *settings["features"])):
            print(f"left out: {record['case']}\n  {finding['message']}")
        else:
            left.setdefault(
                finding.get("cause") or finding["kind"],
                f"{finding['message']}\n  on {record['case']}",
            )
    for message in left.values():
        print(f"NOT written away: {message}")
    return FINDINGS if left else 0


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "kvgate init", description="Try a Python function, and write its kvgate.toml"
    )
    parser.add_argument("--kernel", required=True, metavar="FILE_OR_MODULE:FUNCTION")
    parser.add_argument("--like", metavar="INTERFACE", help="Default: by its signature")
    parser.add_argument("--device", help="For the trials. Default: cuda if there is a GPU")
    arguments = parser.parse_args(words)
    if project.FILE.exists():
        print(f"kvgate: {project.FILE} exists; remove it to start again", file=sys.stderr)
        return BAD_INPUT
    settings: project.Settings = {"kernel": arguments.kernel}
    if arguments.like:
        settings["like"] = arguments.like
    flags = ["--device", arguments.device] if arguments.device else []
    try:
        with tempfile.TemporaryDirectory() as folder:
            status = report(try_sizes(Trials(settings, flags, Path(folder))), settings)
    except Stop as error:
        print(error, file=sys.stderr)
        return error.status
    project.FILE.write_text(project.text_of(settings), "utf-8")
    print(
        f"wrote {project.FILE}; review it, and run `kvgate check`:\n\n{project.text_of(settings)}"
    )
    return status
