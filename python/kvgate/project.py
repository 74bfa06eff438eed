"""kvgate.toml, or [tool.kvgate] in pyproject.toml: the kernel of this folder, as flags."""

import difflib
import json
import tomllib
from pathlib import Path
from typing import Any

FILE = Path("kvgate.toml")
COMMANDS = ("bench", "check", "coverage", "explore", "replay", "repro", "shrink", "warm")
KEYS = {
    "kernel": str,
    "like": str,
    "python": str,
    "device": str,
    "features": list,
    "declaration": dict,
    "only": dict,
}

Settings = dict[str, Any]


class BadProject(Exception):
    pass


def parse(path: Path) -> Settings:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadProject(f"{path}: {error}") from None


def read() -> tuple[Path, Settings]:
    """From the current folder. The settings are empty if it has none."""
    path, settings = FILE, {}
    if path.exists():
        settings = parse(path)
    elif (path := Path("pyproject.toml")).exists() and b"kvgate" in path.read_bytes():
        settings = parse(path).get("tool", {}).get("kvgate", {})
    for key, value in settings.items():
        if key not in KEYS:
            close = difflib.get_close_matches(key, KEYS, 1)
            advice = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(KEYS)}"
            raise BadProject(f"{path}: unknown key {key!r}; {advice}")
        if not isinstance(value, KEYS[key]):
            kind = {str: "a string", list: "a list", dict: "a table"}[KEYS[key]]
            raise BadProject(f"{path}: {key} must be {kind}")
    if settings and "kernel" not in settings:
        raise BadProject(f"{path}: kernel is missing")
    return path, settings


def joined(value: object) -> str:
    return "+".join(map(str, value)) if isinstance(value, list) else str(value)


def kernel_of(settings: Settings) -> str:
    """As --kernel takes it."""
    options = {key: settings[key] for key in ("like", "features", "python") if settings.get(key)}
    for prefix, table in (
        ("declare", settings.get("declaration", {})),
        ("declare.only", settings.get("only", {})),
    ):
        for key, value in table.items():
            # TOML reads `padding.q = 16` as a table.
            inner = (
                {f"{key}.{part}": each for part, each in value.items()}
                if isinstance(value, dict)
                else {key: value}
            )
            options |= {f"{prefix}.{name}": each for name, each in inner.items()}
    return ",".join(
        [settings["kernel"], *(f"{key}={joined(value)}" for key, value in options.items())]
    )


def flags(arguments: list[str]) -> tuple[Path, list[str]]:
    """What the folder's settings add to a command line, which has the last word."""
    given = {argument.partition("=")[0] for argument in arguments}
    if not arguments or arguments[0] not in COMMANDS or given & {"--kernel", "--help", "-h"}:
        return FILE, []
    path, settings = read()
    added = ["--kernel", kernel_of(settings)] if settings else []
    if "device" in settings and "--device" not in given:
        added += ["--device", settings["device"]]
    return path, added


def text_of(settings: Settings) -> str:
    def lines(table: Settings) -> str:
        return "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in table.items()
            if value and not isinstance(value, dict)
        )

    tables = (
        f"\n[{key}]\n{lines(value)}"
        for key, value in settings.items()
        if value and isinstance(value, dict)
    )
    return lines(settings) + "".join(tables)
