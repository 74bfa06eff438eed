"""The small mechanical changes that can be made to a source file in C++, CUDA or Python."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_STRINGS = (
    r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])*\''''
)
_NOT_PYTHON = re.compile(rf"{_STRINGS}|#.*|^[ \t]*(?:import|from|assert|@).*", re.M)
_NOT_CPP = re.compile(rf"{_STRINGS}|//.*|/\*[\s\S]*?\*/|^[ \t]*(?:#|static_assert).*", re.M)

# An operator counts only with a space on each side, which leaves templates and pointers alone.
_OPERATORS = {
    "comparison": {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "=="},
    "arithmetic": {"+": "-", "-": "+", "*": "+", "/": "*", "//": "%", "%": "*", "+=": "="},
    "mask": {"&&": "||", "||": "&&", "&": "|", "|": "&", "and": "or", "or": "and"},
}
_WORDS = {
    "cast": {"int64_t": "int32_t", "int64": "int32", "float32": "float16", "uint32_t": "int32_t"},
    "comparison": {"min": "max", "max": "min", "minimum": "maximum", "maximum": "minimum"},
}
_INTEGER = re.compile(r"(?<![\w.'])(?<![\d.][eEpP][-+])(?:0|[1-9]\d*)(?![\w.'])")
_STRIDE = re.compile(r"\b\w*stride\w*\b")
_REMOVED = {
    "mask": re.compile(r",\s*mask=(?:[^,()\[\]]|\([^()]*\)|\[[^\]]*\])+(?:,\s*other=[^,()]+)?"),
    "barrier": re.compile(r"\b(?:__sync(?:threads|warp)|__threadfence\w*|tl\.debug_barrier)\(\)"),
}


@dataclass(frozen=True)
class Mutant:
    file: Path
    line: int
    kind: str
    start: int
    old: str
    new: str

    def applied_to(self, text: str) -> str:
        return text[: self.start] + self.new + text[self.start + len(self.old) :]


def _changes(code: str) -> Iterator[tuple[str, re.Match[str], str]]:
    for kind, swaps in _OPERATORS.items():
        for found in re.finditer(r"(?<= )\S+(?=\s)", code):
            if found[0] in swaps:
                yield kind, found, swaps[found[0]]
    for kind, swaps in _WORDS.items():
        for found in re.finditer(rf"\b(?:{'|'.join(swaps)})\b", code):
            yield kind, found, swaps[found[0]]
    for found in _INTEGER.finditer(code):
        yield "constant", found, str(int(found[0]) + 1)
        if int(found[0]) > 0:
            yield "constant", found, str(int(found[0]) - 1)
    strides = list(dict.fromkeys(_STRIDE.findall(code)))
    for found in _STRIDE.finditer(code) if len(strides) > 1 else ():
        yield "stride", found, strides[strides.index(found[0]) - 1]
    for kind, pattern in _REMOVED.items():
        for found in pattern.finditer(code):
            yield kind, found, "()" if found[0].startswith("tl.") else ""


def mutants_of(file: Path, text: str) -> list[Mutant]:
    """Every one, in the order of the text. Comments and strings stay as they are."""
    not_code = _NOT_PYTHON if file.suffix == ".py" else _NOT_CPP
    code = not_code.sub(lambda found: re.sub(r"[^\n]", "\0", found[0]), text)
    mutants = [
        Mutant(
            file,
            code.count("\n", 0, at.start()) + 1,
            kind,
            at.start(),
            text[slice(*at.span())],
            new,
        )
        for kind, at, new in _changes(code)
    ]
    return sorted(mutants, key=lambda mutant: mutant.start)
