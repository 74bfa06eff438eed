"""Write a failing case, shrunk, as one script that needs only the kernel's own libraries."""

import argparse
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kvgate import abi
from kvgate.programs import run, run_kvgate
from kvgate.repro import witness
from kvgate.repro.recording import Recording
from kvgate.repro.script import compose
from kvgate.repro.symptom import symptom_of
from kvgate.status import BAD_INPUT, COULD_NOT_RUN, INTERRUPTED, Stop

CALLED = "calling the kernel"
STRAYS = ("out_of_bounds_read", "out_of_bounds_write", "illegal_access")
FATAL = (*STRAYS, "crash", "hang", "error", "refused")
# Each tensor is then an allocation of its own, so that the sanitizer sees its ends.
SANITIZED = "env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1"
SANITIZER_REPORT = re.compile(r"^=+ Invalid __\w+__ .*(?:\n=+ .*){0,3}", re.MULTILINE)
# Saves the bytes of each tensor after the script's call.
PROBE = """import pickle, runpy, sys
script = runpy.run_path(sys.argv[1])
tensors = script["repro_call"](script["REPRO_CASE"])
answer = {name: script["repro_bytes"](tensor) for name, tensor in tensors.items()}
open(sys.argv[2], "wb").write(pickle.dumps(answer))
"""
PASTEABLE_BYTES = 65000


def _tail(done: subprocess.CompletedProcess[str]) -> str:
    text = done.stderr.strip() or done.stdout.strip()
    # The stack of a crash has its latest call first.
    if (crash := text.find("Fatal Python error")) >= 0:
        return "\n".join([line for line in text[crash:].splitlines() if line][:6])
    return "\n".join(text.splitlines()[-6:])


def source_of(facts: Mapping[str, Any]) -> str:
    """The kernel's file, and for a plain function a decorated kernel that calls it."""
    file = Path(facts["file"])
    if "call" in facts:
        home = witness.KERNEL_MODULE if file.is_absolute() else file.stem
        module, name = facts.get("function", (home, facts["name"]))
        own = (
            file.read_text() if module == witness.KERNEL_MODULE else f"from {module} import {name}"
        )
        return f"{own}\n{facts['call']}"
    source = file.read_text() if file.is_absolute() else ""
    if not re.search(r"^(import|from) .*\bkvgate\b", source, re.MULTILINE):
        raise Stop(BAD_INPUT, "give the path of the file that has the kernel's @kvgate.kernel")
    return source


class Repro:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder = arguments, folder
        self.flags = ["--kernel", arguments.kernel, "--timeout", arguments.timeout]
        self.flags += ["--device", arguments.device] if arguments.device else []
        self.flags += ["--like", arguments.like] if arguments.like else []

    def shrink(self) -> str:
        if self.arguments.seconds == 0:
            return str(self.arguments.case)
        checks = ["--check", self.arguments.check] if self.arguments.check else []
        limit = "--seconds", self.arguments.seconds
        done = run_kvgate("shrink", self.arguments.case, *self.flags, *checks, *limit)
        if smallest := re.search(r"^smallest: (.+)$", done.stdout, re.MULTILINE):
            return smallest[1]
        raise Stop(done.returncode or BAD_INPUT, _tail(done).removeprefix("kvgate: "))

    def observe(self, case: str) -> tuple[Any, Any, dict[str, Any]]:
        """What `check` gives for one plain call, and what the worker says of its kernel."""
        notes = self.folder / "witness.jsonl"
        environment = os.environ | {witness.VARIABLE: str(notes)}
        results, record = self.check(case, *self.flags, "--check", "guard,values", env=environment)
        if not (facts := witness.read(notes)):
            kernel = self.arguments.kernel
            raise Stop(BAD_INPUT, f"{kernel} is no Python file or adapter; see `kvgate shrink`")
        if record["verdict"] in ("not_run", "unsupported"):
            raise Stop(COULD_NOT_RUN, f"{case} was not run: {record['reason']}")
        return results, record, facts

    def check(self, case: str, *flags: object, **more: Any) -> tuple[Any, Any]:
        """The results, and their first failure or else their last record."""
        out = self.folder / "results.json"
        done = run_kvgate("check", case, *flags, "--once", "--out", out, **more)
        results = json.loads(out.read_text()) if out.exists() else {}
        records = results.get("results") or []
        if not records:
            raise Stop(done.returncode or COULD_NOT_RUN, _tail(done).removeprefix("kvgate: "))
        return results, next((one for one in records if "finding" in one), records[-1])

    def with_recorder(self, case: str) -> Any:
        own = {"KVGATE_REPRO_FOLDER": str(self.folder), "KVGATE_PYTHON": sys.executable}
        flags = "--kernel", Path(__file__).with_name("recorder.py"), "--device", "cpu"
        return self.check(case, *flags, "--check", "values", env=os.environ | own)[1]

    def record(self, case: str, claims: Mapping[str, Any]) -> Recording:
        (self.folder / "claims.json").write_text(json.dumps(claims))
        record = self.with_recorder(case)
        if not (saved := self.folder / "call.pickle").exists():
            why = record.get("reason") or record["finding"]["message"]
            raise Stop(COULD_NOT_RUN, f"{case} does not fit in a script: {why}")
        recording: Recording = pickle.loads(saved.read_bytes())
        # The room past a tensor's end that the kernel has declared, and its alignment.
        declared = claims["declaration"]
        for name, (buffer, _, dtype, *_) in recording.tensors.items():
            spare = int(declared.get(f"padding.{name}", 0))
            if name in recording.outputs:
                beyond = int(declared["overhang"]) + int(declared["row_alignment"]) - 1
                spare += beyond * abi.DTYPE_BYTES[dtype]
            size = len(recording.buffers[buffer]) + spare
            size += 0 if name in recording.planned else -size % int(declared["alignment"])
            recording.buffers[buffer] = recording.buffers[buffer].ljust(size or 8, b"\0")
        return recording

    def write(self) -> None:
        results, record, facts = self.observe(self.arguments.case)
        if (case_id := self.shrink()) not in (self.arguments.case, record["case"]):
            results, record, facts = self.observe(case_id)
        if "finding" not in record:
            raise Stop(COULD_NOT_RUN, f"one plain call of {case_id} does not show the failure")
        finding, device, operator = record["finding"], record["device"], record["operator"]
        if "." in operator or device not in ("cpu", "cuda"):
            raise Stop(BAD_INPUT, "it takes a stock operator, on cpu or cuda")
        kernel = next(one for one in results["kernels"] if one["name"] == record["kernel"])
        claims = kernel["operators"][operator]
        claims["declaration"] |= record.get("declaration") or {}
        source = source_of(facts | {"name": claims["name"]})
        recording = self.record(case_id, claims)

        case = {
            "kernel": (operator, "repro_kernel" if "call" in facts else claims["name"]),
            "options": facts["options"],
            "guarded_side": finding.get("details", {}).get("side", "end"),
            "zeroed_workspace": claims["declaration"]["workspace"] != "arbitrary",
            # The first call may compile.
            "seconds": self.arguments.timeout if finding["kind"] == "hang" else 1800,
            **vars(recording),
        }
        parts = [f"on_{device}", f"with_{facts['arrays']}"]
        sanitized = device == "cuda" and finding["kind"] in STRAYS
        launcher = SANITIZED.split() * sanitized
        interpreted = "interpreted" in claims["features"]
        launcher += ["env", "TRITON_INTERPRET=1"] * interpreted
        if sanitized and not shutil.which("compute-sanitizer"):
            raise Stop(COULD_NOT_RUN, "a script shows this finding only under compute-sanitizer")
        script = self.folder / "repro.py"

        def compose_script() -> None:
            version = f" {claims['version']}" if claims.get("version") else ""
            machine = results["environment"]["device"]["name"]
            heading = [
                finding["message"],
                "",
                f"Found by kvgate in {record['kernel']}{version}, on {machine}, with {case_id}",
                "The exit status is 0 once the bug no longer shows:",
                shlex.join([*launcher, "python", self.arguments.out.name]),
            ]
            script.write_text(compose(heading, source, parts, case, interpreted))

        compose_script()
        answer = self.folder / "answer.pickle"
        done = self.execute(*launcher, facts["python"], "-c", PROBE, script, answer)
        if done.returncode == 0:
            judged = self.with_recorder(case_id).get("finding", {})
            if judged.get("kind") != finding["kind"]:
                raise Stop(COULD_NOT_RUN, f"the script does not show it: {finding['message']}")
            case |= symptom_of(judged, recording, pickle.loads(answer.read_bytes()))
            compose_script()
            done = self.execute(*launcher, facts["python"], script)
            shows = done.returncode == 1 and "Traceback" not in done.stderr
        else:
            last_words = finding["message"].removeprefix("the kernel failed: ")
            shows = finding["kind"] in FATAL and (
                finding["kind"] != "error" or last_words in done.stderr
            )
            if sanitized:
                # The sanitizer fails too if the script only crashes.
                report = SANITIZER_REPORT.search(done.stdout)
                shows, done.stderr = bool(report), report[0] if report else done.stderr
        if not shows:
            raise Stop(COULD_NOT_RUN, f"the script does not show the same failure:\n{_tail(done)}")
        self.hand_over(script, finding, done)

    def execute(self, *words: object) -> subprocess.CompletedProcess[str]:
        # A module may lie in the current folder, where the script will.
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), "."]))
        done = run(words, env=os.environ | {"PYTHONPATH": path})
        if CALLED not in done.stdout:
            raise Stop(COULD_NOT_RUN, f"the script does not reach the kernel:\n{_tail(done)}")
        return done

    def hand_over(
        self, script: Path, finding: Mapping[str, Any], done: subprocess.CompletedProcess[str]
    ) -> None:
        shutil.copyfile(script, self.arguments.out)
        size = script.stat().st_size
        advice = "; attach it, since an issue takes less" * (size > PASTEABLE_BYTES)
        print(finding["message"])
        print(f"wrote {self.arguments.out} ({size:,} bytes{advice})")
        print(f"it was run, and ended with status {done.returncode}:")
        print("\n".join(f"  | {line}" for line in _tail(done).splitlines()))


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("kvgate repro", description=__doc__, allow_abbrev=False)
    parser.add_argument("case", metavar="CASE-ID", help="A case that fails")
    parser.add_argument("--kernel", required=True, help="A Python kernel, function or adapter")
    parser.add_argument("--like", metavar="INTERFACE", help="As in `kvgate check`")
    parser.add_argument("--out", type=Path, default=Path("repro.py"), help="Default: repro.py")
    parser.add_argument("--device", help="As in `kvgate check`")
    parser.add_argument("--check", help="The check that fails")
    parser.add_argument(
        "--seconds", type=float, default=300, help="For shrinking; 0 for none. Default: 300"
    )
    parser.add_argument("--timeout", type=float, default=20, help="Of a call. Default: 20")
    arguments = parser.parse_args(argv)
    try:
        if not arguments.out.parent.is_dir() or arguments.out.is_dir():
            raise Stop(BAD_INPUT, f"--out: cannot write {arguments.out}")
        if arguments.out.exists() and "REPRO_CASE" not in arguments.out.read_text(errors="replace"):
            raise Stop(BAD_INPUT, f"--out: {arguments.out} exists, and is no earlier script")
        with tempfile.TemporaryDirectory() as folder:
            Repro(arguments, Path(folder)).write()
    except (Stop, OSError) as error:
        print(f"kvgate repro: {error}", file=sys.stderr)
        return error.status if isinstance(error, Stop) else COULD_NOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
