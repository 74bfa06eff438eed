"""Fails if the main loop of a kernel spills registers: spills.py LIBRARY ["80;90"].

A main loop is the innermost one that both copies tiles and multiplies them. It also fails on an
instruction that ptxas has encoded wrongly, and with no architectures it looks only for those.
"""

import os
import re
import subprocess
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ )?(\w+)([^;]*);", re.MULTILINE)


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    operands: str


def kernels_of(listing: str) -> Iterator[tuple[str, str, list[Instruction]]]:
    """The architecture, the name and the code of each kernel in cuobjdump's listing."""
    for section in listing.split("code for sm_")[1:]:
        for kernel in section.split("Function : ")[1:]:
            code = [Instruction(int(a, 16), n, o) for a, n, o in INSTRUCTION.findall(kernel)]
            yield section.split(maxsplit=1)[0], kernel.split(maxsplit=1)[0], code


def main_loop(code: list[Instruction]) -> list[Instruction]:
    loops = []
    for branch in code:
        target = re.search(r"0x([0-9a-f]+)\s*$", branch.operands)
        if branch.name == "BRA" and target and int(target[1], 16) < branch.address:
            body = [i for i in code if int(target[1], 16) <= i.address <= branch.address]
            if {"HMMA", "LDGSTS"} <= {i.name for i in body}:
                loops.append(body)
    return min(loops, key=len, default=[])


def miscompiled(listing: str) -> Iterator[str]:
    """ptxas 13.0 can give a copy with an L2 policy a descriptor that it never set."""
    for architecture, name, code in kernels_of(listing):
        if any(re.search(r"desc\[UR\d*[13579]\]", i.operands) for i in code):
            yield f"sm_{architecture}: a descriptor is in an odd register in {name}"


def complaints(listing: str, architectures: list[str]) -> Iterator[str]:
    checked: Counter[str] = Counter()
    for architecture, name, code in kernels_of(listing):
        if not any(i.name == "HMMA" for i in code):
            continue
        checked[architecture] += 1
        loop = main_loop(code)
        if not loop:
            yield f"sm_{architecture}: no main loop was found in {name}"
        elif spills := sum(i.name in ("LDL", "STL") for i in loop):
            yield f"sm_{architecture}: {spills} accesses to local memory in the main loop of {name}"
    for architecture in architectures:
        print(f"sm_{architecture}: {checked[architecture]} main loops")
        if not checked[architecture]:
            yield f"sm_{architecture}: the library has no code for it"


def disassemble(library: str) -> str:
    from_pypi = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
    environment = os.environ | {"PATH": f"{from_pypi}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(["cuobjdump", "-sass", library], env=environment, text=True)


if __name__ == "__main__":
    listing = disassemble(sys.argv[1])
    found = list(miscompiled(listing))
    if sys.argv[2:]:
        found += complaints(listing, sys.argv[2].split(";"))
    sys.exit("\n".join(found) or 0)
