"""Joins a sharded run's files into one results file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from kvgate_reports import results
from kvgate_reports.files import read_json, write_atomically
from kvgate_reports.status import BadInput, Status


def gather(files: Sequence[Path], out: Path) -> tuple[Counter[str], Status]:
    """The count of each verdict, and the status that the run would have had unsharded."""
    merged = results.merge_shards([results.load(file) for file in files], out.parent)
    seen = Counter((record.kernel, record.case, record.check) for record in merged.results)
    if twice := [key for key, times in seen.items() if times > 1]:
        raise BadInput(f"{out.parent}: {' '.join(twice[0])} is in more than one shard")
    verdicts: Counter[str] = Counter(record.verdict for record in merged.results)

    # As plain values, so that fields which the reports do not read are kept.
    parts = [read_json(file, dict[str, Any], results.RESULTS_FILE) for file in files]
    whole = parts[0] | {
        "shard": {"index": 1, "count": 1},
        "complete": merged.complete,
        "seconds": max(part.get("seconds", 0) for part in parts),
        "summary": {verdict: verdicts[verdict] for verdict in parts[0]["summary"]},
        "unchecked": merged.unchecked,
        "defaults": merged.defaults,
        "findings": [finding for part in parts for finding in part.get("findings", [])],
        "results": [record for part in parts for record in part["results"]],
    }
    write_atomically(out, msgspec.json.encode(whole))
    if verdicts["fail"]:
        return verdicts, Status.FINDING
    ran = (
        merged.complete
        and not merged.unchecked
        and verdicts["pass"] + verdicts["known_failure"] > 0
    )
    return verdicts, Status.PASSED if ran and not verdicts["not_run"] else Status.COULD_NOT_RUN
