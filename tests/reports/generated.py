"""Made-up results. As a program, it writes a history: generated.py FOLDER NIGHTS CASES."""

import hashlib
import itertools
import sys
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from pathlib import Path

import msgspec
import numpy as np

FIRST_NIGHT = date(2026, 1, 1)
DEFAULTS = {
    "paged_attention": {
        **{"batch": "1", "len": "1024", "tokens": "1", "heads": "32", "kv_heads": "8"},
        **{"dim": "128", "page": "16", "kv": "bf16", "splits": "auto"},
    }
}


def case_ids(count: int) -> list[str]:
    values = itertools.product(
        range(2, 1000), ("bf16", "fp8"), ("auto", "1", "4", "16"), ("1", "16", "32", "64", "256")
    )
    defaults = DEFAULTS["paged_attention"]
    ids = []
    for batch, kv, splits, page in itertools.islice(values, count):
        axes = {"batch": str(batch), "page": page, "kv": kv, "splits": splits}
        stated = [f"{axis}={value}" for axis, value in axes.items() if value != defaults[axis]]
        ids.append("paged_attention/" + ",".join(stated))
    return ids


def record(case: str, verdict: str = "pass", kernel: str = "mine", **more) -> dict:
    identity = {"case": case, "kernel": kernel, "check": "reference", "device": "cuda"}
    return {**identity, "operator": case.partition("/")[0], "verdict": verdict, **more}


def failed(case: str, message: str = "wrong value: out at request 1, head 5", **finding) -> dict:
    details = {"request": 1, "head": 5, "got": 0.5, "expected": 0.25, "bound": 0.01}
    usual = {"kind": "wrong_value", "details": details, "again": f"kvgate check {case}"}
    return record(case, "fail", finding={**usual, "message": message, **finding})


def timed(case: str, workers: Iterable[float], read_us: float = 80, kernel: str = "mine", **more):
    """Each worker has a few samples around its given time."""
    times = [round(float(time), 3) for time in workers]
    timing = {
        "median_us": sorted(times)[len(times) // 2],
        "samples": [[time, round(time * 1.01, 3), round(time * 0.99, 3)] * 7 for time in times],
        "timer": "cupti",
        "bytes": 2.5e8,
        "flops": 1e9,
        "read_us": read_us,
        "floor_us": read_us,
    }
    return record(case, kernel=kernel, check="time", timing=timing | more)


def commit_of(night: int) -> str:
    return hashlib.sha1(str(night).encode()).hexdigest()


def date_of(night: int) -> str:
    return str(FIRST_NIGHT + timedelta(days=night))


def kernel(name: str = "mine", role: str = "subject", features=("lse",), **declaration) -> dict:
    support = {"features": list(features), "declaration": declaration}
    return {"name": name, "role": role, "given": name, "operators": {"paged_attention": support}}


def document(records: list[dict], night: int = 0, device: dict | None = None, **more) -> dict:
    verdicts = [each["verdict"] for each in records]
    bench = any(each["check"] == "time" for each in records)
    return {
        "schema_version": 1,
        "command": "bench" if bench else "check",
        "started": f"{date_of(night)}T02:00:00Z",
        "environment": {
            "kvgate": {"version": "0.1.0"},
            "host": {"name": "node", "cores": 16},
            "device": {"name": "Made-up GPU", "driver": "580.1", **(device or {})},
            "commit": commit_of(night),
        },
        "suites": [{"name": "matrix" if bench else "nightly", "version": 1, "hash": "aa"}],
        "shard": {"index": 1, "count": 1},
        "kernels": [kernel()],
        "defaults": DEFAULTS,
        "summary": {
            verdict: verdicts.count(verdict)
            for verdict in ("pass", "fail", "unsupported", "not_run", "known_failure")
        },
        "results": records,
        **more,
    }


def save(path: Path, content: dict) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(content))
    return path


def write_history(
    folder: Path,
    nights: int,
    cases: int,
    code: Callable[[int, str], float] = lambda night, case: 1,
    machine: Callable[[int], float] = lambda night: 1,
    driver: Callable[[int], str] = lambda night: "580.1",
    seed: int = 0,
) -> Path:
    """Times with 1% noise. `code` scales a case's time; `machine` scales the floor kernel too."""
    random = np.random.default_rng(seed)
    ids = case_ids(cases)
    usual = random.uniform(85, 130, cases)
    for night in range(nights):
        noise = np.exp(random.normal(0, 0.01, (2, cases))) * machine(night)
        records = [
            timed(case, [time * code(night, case)] * 3, round(float(80 * read), 3))
            for case, time, read in zip(ids, usual * noise[0], noise[1], strict=True)
        ]
        content = document(records, night, {"driver": driver(night)})
        save(folder / f"bench-{night:03}.json", content)
    return folder


def planted_night(case: str, nights: int) -> int | None:
    """One case in twenty slows by 5%, each on a night of its own."""
    digest = int(hashlib.sha1(case.encode()).hexdigest(), 16)
    return None if digest % 20 else 5 + digest // 20 % (nights - 10)


def planted_steps(nights: int) -> Callable[[int, str], float]:
    return lambda night, case: 1.05 if night >= (planted_night(case, nights) or nights) else 1


if __name__ == "__main__":
    total = int(sys.argv[2])
    write_history(Path(sys.argv[1]), total, int(sys.argv[3]), planted_steps(total))
