"""Writes docs/tables.md from what the operators, formats and checks say of themselves.

With --check it only says whether the page is current.
"""

import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from kvgate import paths

PAGE = Path(__file__).parents[1] / "docs/tables.md"


def listed(*words: str) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = json.loads(
        subprocess.check_output([paths.command(), "list", *words, "--json"])
    )
    return items


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words if word)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heads, ["---"] * len(heads), *rows))


def axis_row(axis: dict[str, Any]) -> list[str]:
    values = [code(axis["words"])] if 0 < len(axis["words"]) < 20 else []
    if span := axis.get("integers"):
        step = f" by {span['multiple']}" if span["multiple"] > 1 else ""
        values.append(f"{span['least']:,} to {span['most']:,}{step}")
    return [
        code([axis["name"]]),
        axis["role"],
        code([axis["default"]]),
        ", ".join(values),
        axis["help"],
    ]


def axes_table(axes: Iterable[dict[str, Any]]) -> str:
    return table(["Axis", "Role", "Default", "Values", "Meaning"], map(axis_row, axes))


def operator_section(operator: dict[str, Any]) -> str:
    tensors = [
        [code([one["name"]]), one["role"], code([one["dims"]]), code([one["when"]])]
        for one in operator["tensors"]
    ]
    features = [
        [code([name]), code([",".join(f"{axis}={value}" for axis, value in example.items())])]
        for name, example in operator["features"].items()
    ]
    others = [c for c in listed("checks", operator["name"] + "/") if c["why_not"]]
    parts = [
        f"## {operator['name']}\n",
        axes_table(axis for axis in operator["axes"] if axis["role"] != "harness"),
        table(["Tensor", "Role", "Dims", "Only with"], tensors),
        table(["Feature", "A case that uses it has"], features),
        f"Its bound is {operator['bound']}. "
        f"Its own keys of a declaration: {code(operator['keys']) or 'none'}.\n",
        f"Checks that do not apply: {code(check['name'] for check in others)}.\n",
    ]
    return "\n".join(parts)


def format_row(one: dict[str, Any]) -> list[str]:
    places = {
        "row": "",
        "page_end": " after the page's rows",
        "own_tensor": " in a tensor of their own",
        "block": ", each before its values",
    }

    def count(plane: dict[str, Any]) -> str:
        return str(plane["count"] or (f"D/{plane['group']}" if plane["group"] else "D"))

    planes = [
        f"{plane['content']}: {count(plane)} {plane['format']}{places[plane['place']]}"
        for plane in one["planes"]
    ]
    return [
        code([one["name"]]),
        ", ".join(one["caches"]),
        code([one["feature"]]),
        "; ".join(planes),
    ]


def page() -> str:
    operators = listed("operators")
    checks = [
        [code([c["name"]]), "yes" if c["stock"] else "no", c["help"]] for c in listed("checks")
    ]
    parts = [
        "# Tables\n",
        "`python ci/tables.py` writes this page from `kvgate list operators`, `formats` and "
        "`checks`.\n[operators.md](operators.md) has the formulas, and "
        "[checks.md](checks.md) what each check does.\n",
        "## Checks\n",
        table(["Check", "Stock", "What it does"], checks),
        "## Cache formats\n",
        table(["`kv`", "Caches", "Feature", "Each token has"], map(format_row, listed("formats"))),
        "## Axes of every operator\n",
        axes_table(axis for axis in operators[0]["axes"] if axis["role"] == "harness"),
        *map(operator_section, operators),
    ]
    return "\n".join(parts)


def main() -> int:
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        print("docs/tables.md is out of date; run: python ci/tables.py")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
