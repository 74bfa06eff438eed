"""Where the compiled parts of kvgate lie."""

import os
from pathlib import Path


def prefix() -> Path:
    """The folder of bin/, lib/ and share/: a wheel's, a CMake install or the checkout's build."""
    package = Path(__file__).parent
    in_wheel = package / "prefix"
    if in_wheel.is_dir():
        return in_wheel
    # A worker imports the copy in share/, so its interpreter need not have kvgate installed.
    if package.match("share/kvgate/python/kvgate"):
        return package.parents[3]
    build = Path(os.environ.get("KVGATE_BUILD") or package.parents[1] / "build").absolute()
    if not (build / "bin" / "kvgate").is_file():
        raise FileNotFoundError(f"{build} has no bin/kvgate; run ci/quickstart to build it")
    return build


def command() -> Path:
    """The C++ program that checks, times and lists."""
    return prefix() / "bin" / "kvgate"


def is_adapter(file: Path) -> bool:
    return file.resolve().parent == (prefix() / "share" / "kvgate" / "adapters").resolve()
