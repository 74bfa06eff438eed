"""Traces for flashinfer-bench, one JSON line each, for the cases that its definitions describe."""

import math
import sys
import uuid
from collections.abc import Mapping, Sequence

import msgspec

from kvgate_reports import cases
from kvgate_reports.results import Record, Results
from kvgate_reports.status import BadInput
from kvgate_reports.text import count

# Its definitions have one BF16 query token and none of the options that change the result.
_PLAIN = {
    "tokens": "1",
    "kv": "bf16",
    "q": "auto",
    "window": "none",
    "softcap": "none",
    "sinks": "off",
    "alibi": "off",
    "prefix": "0",
}
_NUMERICAL = ("wrong_value", "wrong_lse", "wrong_gain", "not_finite", "unwritten_output")


def traces(runs: Sequence[Results]) -> bytes:
    lines, total = [], 0
    for run in runs:
        for record in run.results:
            total += 1
            workload = _workload(cases.axes(record.case, run.defaults), record.case)
            evaluation = _evaluation(record)
            if workload and evaluation:
                libraries = {"kvgate": str(run.environment.kvgate.get("version", ""))}
                evaluation["environment"] = {"hardware": run.environment.model, "libs": libraries}
                evaluation["timestamp"] = run.started.isoformat()
                trace = {**workload, "solution": record.kernel, "evaluation": evaluation}
                lines.append(msgspec.json.encode(trace) + b"\n")
    scope = "a trace is a timed or failed BF16 GQA or MLA decode of one token, with inline lengths"
    if not lines:
        raise BadInput(f"nothing to export: {scope}")
    if len(lines) < total:
        print(f"left out {count(total - len(lines), 'result')}: {scope}", file=sys.stderr)
    return b"".join(lines)


def _workload(axes: Mapping[str, str], case: str) -> dict[str, object] | None:
    if any(axes.get(axis, value) != value for axis, value in _PLAIN.items()):
        return None
    try:
        batch, page, heads = int(axes["batch"]), int(axes["page"]), int(axes["heads"])
        lengths = [int(length) for length in axes["len"].split(":")]
        if axes["operator"] == "paged_attention":
            definition = f"gqa_paged_decode_h{heads}_kv{axes['kv_heads']}_d{axes['dim']}_ps{page}"
            tensors, scale = ["q", "k_cache", "v_cache"], int(axes["dim"]) ** -0.5
        elif axes["operator"] == "mla_decode":
            definition = f"mla_paged_decode_h{heads}_ckv512_kpe64_ps{page}"
            tensors, scale = ["q_nope", "q_pe", "ckv_cache", "kpe_cache"], 0.135234
        else:
            return None
        scale = scale if axes.get("scale", "auto") == "auto" else float(axes["scale"])
        used = [math.ceil(length / page) for length in lengths]
        pages = batch // len(used) * sum(used) + sum(used[: batch % len(used)])
    except (KeyError, ValueError, ZeroDivisionError):  # Lengths from a formula, or unknown axes.
        return None
    inputs: dict[str, object] = {name: {"type": "random"} for name in tensors}
    inputs["sm_scale"] = {"type": "scalar", "value": scale}
    sizes = {"batch_size": batch, "num_pages": pages, "len_indptr": batch + 1}
    workload = {
        "uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, f"kvgate:{case}")),
        "axes": {**sizes, "num_kv_indices": pages},
        "inputs": inputs,
    }
    return {"definition": definition, "workload": workload}


def _evaluation(record: Record) -> dict[str, object] | None:
    log = f"kvgate {record.case} ({record.check}) {record.why}".strip()
    # Its readers take a missing error as 0. kvgate measures the share of a bound instead.
    correctness = {
        "max_relative_error": "NaN",
        "max_absolute_error": "NaN",
        "extra": {"bound_share": record.bound_share},
    }
    if record.timed:
        speed = {"latency_ms": record.timed.median_us / 1e3}
        return {"status": "PASSED", "log": log, "correctness": correctness, "performance": speed}
    if not record.finding:
        return None
    if record.finding.kind in _NUMERICAL:
        return {"status": "INCORRECT_NUMERICAL", "log": log, "correctness": correctness}
    hung = record.finding.kind in ("hang", "timeout")
    return {"status": "TIMEOUT" if hung else "RUNTIME_ERROR", "log": log}
