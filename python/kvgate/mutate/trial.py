"""Builds and checks one mutant at a time, in a copy of the kernel's folder."""

import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kvgate import paths, programs
from kvgate.mutate.mutants import Mutant
from kvgate.status import BAD_INPUT, COULD_NOT_RUN, FINDINGS, Stop

MOST_BYTES = 500 << 20
_FOUND = "found: "


@dataclass(frozen=True)
class Setup:
    root: Path
    kernel: str  # As for --kernel, with its file relative to the root.
    build: str | None
    suite: str
    shard: str
    explored: int
    flags: list[str]


@dataclass(frozen=True)
class Outcome:
    fate: str
    finding: str = ""
    usual: bool | None = None  # Whether the usual practice caught it, if that could run.


def read_source(file: Path) -> str:
    return file.read_bytes().decode("utf-8", "surrogateescape")


class Workshop:
    def __init__(self, setup: Setup, folder: Path) -> None:
        self.setup, self.folder, self.copied = setup, folder, 0
        hidden = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(setup.root, folder, ignore=hidden, copy_function=self._copy)
        if (why := self._build()) is not None:
            raise Stop(BAD_INPUT, f"--build fails on the kernel as it is:\n{why}")
        self.original = self._built()

    def require_right(self) -> bool:
        """Of the kernel as it is. Says whether the usual practice can be held against it."""
        for words in self._suite(), self._exploration():
            status, said = self._run(words)
            if status != 0:
                why = f"the kernel as it is does not pass `kvgate {words[0]}`: {said}"
                raise Stop(status if status == BAD_INPUT else COULD_NOT_RUN, why)
        return self._run(["check", "usual"])[0] == 0

    def judge(self, mutant: Mutant, with_usual: bool) -> Outcome:
        file = self.folder / mutant.file
        before = read_source(file)
        file.write_bytes(mutant.applied_to(before).encode("utf-8", "surrogateescape"))
        try:
            return self._outcome(with_usual)
        finally:
            file.write_bytes(before.encode("utf-8", "surrogateescape"))

    def _outcome(self, with_usual: bool) -> Outcome:
        if self._build() is not None:
            return Outcome("stillborn")
        if self.setup.build and self._built() == self.original:
            return Outcome("identical")
        status, said = self._run(self._suite())
        if status == BAD_INPUT:
            return Outcome("stillborn", said)
        usual = self._run(["check", "usual"])[0] == FINDINGS if with_usual else None
        if status != 0:
            return Outcome("caught" if status == FINDINGS else "not_checked", said, usual)
        status, said = self._run(self._exploration())
        if status == FINDINGS or usual:
            return Outcome("missed", said if status == FINDINGS else "by the usual practice", usual)
        return Outcome("survived", usual=usual)

    def _suite(self) -> list[str]:
        return ["check", self.setup.suite, f"--shard={self.setup.shard}"]

    def _exploration(self) -> list[str]:
        return ["explore", f"--cases={self.setup.explored}"]

    def _copy(self, source: str, target: str) -> None:
        self.copied += Path(source).stat().st_size
        if self.copied > MOST_BYTES:
            raise Stop(BAD_INPUT, f"{self.setup.root} holds over 500 MiB; give a smaller --root")
        shutil.copy(source, target)
        Path(target).chmod(Path(target).stat().st_mode | 0o200)

    def _build(self) -> str | None:
        """What a failed build said."""
        done = programs.run(["sh", "-c", self.setup.build or ":"], cwd=self.folder)
        return (done.stdout + done.stderr)[-2000:] if done.returncode else None

    def _built(self) -> bytes:
        file = self.folder / self.setup.kernel.partition(",")[0].partition(":")[0]
        if not file.is_file():
            raise Stop(
                BAD_INPUT, f"--kernel: there is no {file.relative_to(self.folder)} under --root"
            )
        return file.read_bytes()

    def _run(self, words: list[str]) -> tuple[int, str]:
        """To its first finding. Gives the status, and that finding or else the last line."""
        command = [str(paths.command()), *words, f"--kernel=./{self.setup.kernel}", "--jobs=1"]
        # Python would take a cached module for a changed one of the same size and second.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1"}
        with subprocess.Popen(
            [*command, *self.setup.flags],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            assert process.stdout
            line = ""
            for line in process.stdout:
                if line.startswith(_FOUND):
                    process.send_signal(signal.SIGKILL)
                    return FINDINGS, line.removeprefix(_FOUND).strip()
            return process.wait(), line.strip()
