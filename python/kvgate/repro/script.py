"""Puts the script together: the stand-in, the kernel's file, the runner and the case."""

import ast
import base64
import textwrap
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PARTS = Path(__file__).with_name("parts")
_DEFINITIONS = ast.FunctionDef, ast.ClassDef


def _without(source: str, statements: list[ast.stmt]) -> str:
    lines = source.splitlines()
    for statement in sorted(statements, key=lambda one: -one.lineno):
        decorators = getattr(statement, "decorator_list", [])
        first = min(node.lineno for node in (statement, *decorators))
        del lines[first - 1 : statement.end_lineno]
    return "\n".join(lines).strip()


def _is_test_of(statement: ast.stmt, word: str) -> bool:
    return isinstance(statement, ast.If) and word in ast.unparse(statement.test)


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _part(name: str, imports: set[str]) -> str:
    """Its code. Its imports go to `imports`."""
    source = (_PARTS / f"{name}.py").read_text()
    docstring, *body = ast.parse(source).body
    own = [one for one in body if isinstance(one, ast.Import | ast.ImportFrom)]
    imports.update(ast.unparse(one).replace("TYPE_CHECKING, ", "") for one in own)
    return _without(source, [docstring, *own, *(s for s in body if _is_test_of(s, "TYPE_CHECK"))])


def _interpreter_module(name: str) -> str:
    """Its code in a function, where its names cannot meet the kernel's."""
    source = (_PARTS.parents[1] / "interpreter" / f"{name}.py").read_text()
    return (
        f"def repro_{name}():\n{textwrap.indent(source, '    ')}\n    install()\n\n\nrepro_{name}()"
    )


def _defines(statement: ast.stmt, kernel: str) -> bool:
    if not isinstance(statement, _DEFINITIONS) or not statement.decorator_list:
        return False
    named = any(f"name={kernel!r}" in ast.unparse(one) for one in statement.decorator_list)
    return named or statement.name == kernel


def _unreached(body: list[ast.stmt], kernel: str) -> list[ast.stmt]:
    """The functions and classes that this kernel does not use, such as the file's other kernels."""
    if not any(_defines(one, kernel) for one in body):
        return []
    left = [one for one in body if isinstance(one, _DEFINITIONS) and not _defines(one, kernel)]
    while True:
        kept = (node for one in body if one not in left for node in ast.walk(one))
        used = {node.id for node in kept if isinstance(node, ast.Name)}
        if not any(one.name in used for one in left):
            return [*left]
        left = [one for one in left if one.name not in used]


def _case_text(case: Mapping[str, Any]) -> str:
    lines = ["REPRO_CASE = {"]
    for key, value in case.items():
        if key == "tensors":
            lines.append("    # Buffer, offset in bytes, dtype, shape, strides")
            rows = [f"        {name!r}: {place!r}," for name, place in value.items()]
            lines += ["    'tensors': {", *rows, "    },"]
        elif key != "buffers":
            lines.append(f"    {key!r}: {value!r},")
    lines.append("    'buffers': [")
    for data in case["buffers"]:
        text = base64.b85encode(zlib.compress(data)).decode()
        lines += [f"        {text[at : at + 88]!r}" for at in range(0, len(text), 88)]
        lines[-1] += ","
    return "\n".join([*lines, "    ],", "}"])


def compose(
    heading: list[str],
    source: str,
    parts: list[str],
    case: Mapping[str, Any],
    interpreted: bool = False,
) -> str:
    body = ast.parse(source).body
    futures = [one for one in body if _is_future(one)]
    body = [one for one in body if one not in futures]
    mains = [one for one in body if _is_test_of(one, "__main__")]
    unused = _unreached([one for one in body if one not in mains], case["kernel"][1])
    imports: set[str] = set()
    before = [
        _part(name, imports) for name in ["stand_in", *["tuning"] * ("kvgate.tuning" in source)]
    ]
    early = "\n".join([*map(ast.unparse, futures), *sorted(imports, reverse=True)])
    # Again after the kernel's file, which may use these names for something else.
    imports = set()
    after = [_part(name, imports) for name in [*parts, "runner"]]
    wrapped = (textwrap.wrap(line, 96, break_long_words=False) or [""] for line in heading)
    blocks = [
        "\n".join(f"# {line}".rstrip() for lines in wrapped for line in lines) + "\n" + early,
        *before,
        "# The kernel\n" + _without(source, [*futures, *mains, *unused]),
        *map(_interpreter_module, ["rounding", "repairs"] * interpreted),
        "# Its call\n" + "\n".join(sorted(imports, reverse=True)),
        *after,
        _case_text(case),
        'if __name__ == "__main__":\n    raise SystemExit(int(repro_shows(REPRO_CASE)))',
    ]
    return "\n\n\n".join(blocks) + "\n"
