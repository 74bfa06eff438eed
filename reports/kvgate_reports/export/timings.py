"""Google Benchmark, github-action-benchmark, Bencher and CSV."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kvgate_reports.files import json_bytes
from kvgate_reports.results import Record, Results, Timing
from kvgate_reports.status import BadInput
from kvgate_reports.text import csv_text


def _timed(runs: Sequence[Results]) -> Iterator[tuple[str, Record, Timing, list[float]]]:
    """Each verified timing, with its name in the other tool and its workers' medians."""
    seen = set()
    for run in runs:
        for record in run.results:
            if timing := record.timed:
                name = f"{record.kernel}/{record.case}"
                if name in seen:
                    raise BadInput(f"{name} was timed twice; export one run at a time")
                seen.add(name)
                medians = [statistics.median(samples) for samples in record.workers()]
                yield name, record, timing, medians or [timing.median_us]
    if not seen:
        raise BadInput("there is no timing to export; this format takes results of `kvgate bench`")


def google_benchmark(runs: Sequence[Results]) -> bytes:
    """A worker is a repetition, which is what that project's compare.py takes as independent."""
    rows = []
    for family, (name, record, timing, times) in enumerate(_timed(runs)):
        common = {
            "family_index": family,
            "per_family_instance_index": 0,
            "run_name": name,
            "repetitions": len(times),
            "threads": 1,
            "time_unit": "us",
            "label": record.name,
        }
        lengths = [len(samples) for samples in record.workers()] or [1]
        for index, (time, length) in enumerate(zip(times, lengths, strict=False)):
            repetition = {"run_type": "iteration", "repetition_index": index, "iterations": length}
            rows.append({"name": name, **common, **repetition, **_figures(timing, time)})
        if len(times) > 1:
            aggregate = {
                "run_type": "aggregate",
                "aggregate_name": "median",
                "aggregate_unit": "time",
                "iterations": len(times),
            }
            figures = _figures(timing, statistics.median(times))
            rows.append({"name": f"{name}_median", **common, **aggregate, **figures})
    environment = runs[0].environment
    context: dict[str, object] = {
        "date": runs[0].started.isoformat(timespec="seconds"),
        "host_name": environment.host.get("name", ""),
        "executable": "kvgate",
        "num_cpus": environment.host.get("cores", 0),
        "caches": [],
        "json_schema_version": 1,
        "device": environment.model,
        "commit": environment.commit,
    }
    return json_bytes({"context": context, "benchmarks": rows})


def _figures(timing: Timing, time: float) -> dict[str, object]:
    # There is one clock, the device's; readers expect both keys.
    return {
        "real_time": time,
        "cpu_time": time,
        "bytes_per_second": timing.bytes / time * 1e6,
        "flops_per_second": timing.flops / time * 1e6,
        "floor_us": timing.floor_us,
    }


def github_action_benchmark(runs: Sequence[Results]) -> bytes:
    """For its tool `customSmallerIsBetter`."""
    rows = [
        {
            "name": name,
            "value": timing.median_us,
            "unit": "us",
            "range": f"± {(max(times) - min(times)) / 2:.3g}",
            "extra": f"workers: {len(times)}\nfloor: {timing.floor_us:.4g} us",
        }
        for name, _, timing, times in _timed(runs)
    ]
    return json_bytes(rows)


def bencher(runs: Sequence[Results]) -> bytes:
    """Bencher Metric Format 1, whose latency is in nanoseconds."""
    benchmarks = defaultdict(list)
    for name, _, timing, _ in _timed(runs):
        benchmarks[name].append({"measures": {"latency": {"value": timing.median_us * 1e3}}})
    return json_bytes(benchmarks)


def bencher_v0(runs: Sequence[Results]) -> bytes:
    benchmarks = {}
    for name, _, timing, times in _timed(runs):
        middle = timing.median_us
        low, high = min(middle, *times), max(middle, *times)
        latency = {"value": middle * 1e3, "lower_value": low * 1e3, "upper_value": high * 1e3}
        benchmarks[name] = {"latency": latency}
    return json_bytes(benchmarks)


def csv(runs: Sequence[Results]) -> bytes:
    """Every record, timed or not."""
    header = (
        "started commit device kernel operator name case check verdict finding message bound_share"
        " median_us floor_us gb_per_s tflop_per_s timer"
    )
    rows = []
    for run in runs:
        origin = run.started.isoformat(), run.environment.commit, run.environment.model
        for r in run.results:
            kind = r.finding.kind if r.finding else ""
            figures: tuple[object, ...] = ("",) * 5
            if t := r.timed:
                rates = round(t.bytes / t.median_us / 1e3, 3), round(t.flops / t.median_us / 1e6, 6)
                figures = (t.median_us, t.floor_us, *rates, t.timer)
            identity = r.kernel, r.operator, r.name, r.case, r.check
            rows.append((*origin, *identity, r.verdict, kind, r.why, r.bound_share, *figures))
    return csv_text(header.split(), rows).encode()
