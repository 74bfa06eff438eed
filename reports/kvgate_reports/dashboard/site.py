"""Writes the site. Data travels as scripts, because a page opened from a file cannot fetch."""

import hashlib
from importlib import resources
from pathlib import Path

import msgspec

from kvgate_reports.dashboard import data
from kvgate_reports.export import steps
from kvgate_reports.files import write_atomically
from kvgate_reports.history.review import Review
from kvgate_reports.history.tracks import History
from kvgate_reports.status import BadInput

_MARK = b'<meta name="generator" content="kvgate">'


def check_destination(out: Path) -> None:
    index = out / "index.html"
    if index.is_file() and _MARK not in index.read_bytes():
        raise BadInput(f"{index} is not kvgate's; choose another --out")


def write(out: Path, history: History, review: Review) -> None:
    folder = out / "kvgate-data"
    written = set()
    stamp = hashlib.sha256()

    def publish(name: str, value: object) -> None:
        # Parsed from a string: faster than a literal, and no key such as __proto__ is special.
        encoded = msgspec.json.encode([name, msgspec.json.encode(value).decode()])
        write_atomically(folder / f"{name}.js", b"receive(..." + encoded + b");\n")
        written.add(f"{name}.js")
        stamp.update(encoded)

    for number, track in enumerate(history.tracks):
        publish(f"latest-{number}", data.latest(track))
        for index, chunk in enumerate(data.series(track)):
            publish(f"series-{number}-{index}", chunk)
    publish("overview", data.overview(history, review))

    heads = (run.head for track in history.tracks for run in track.runs)
    step_page = steps.page(steps.latest(heads))
    write_atomically(out / "kvgate-static" / "steps.html", step_page)
    stamp.update(step_page)

    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    write_atomically(out / "kvgate-static" / plotly.name, plotly.read_bytes())
    static = resources.files(__package__) / "static"
    for file in static.iterdir():
        if file.name != "index.html":
            write_atomically(out / "kvgate-static" / file.name, file.read_bytes())
    # The stamp keeps a browser from mixing tonight's files with last night's cached ones.
    page = (static / "index.html").read_bytes().replace(b"STAMP", stamp.hexdigest()[:12].encode())
    write_atomically(out / "index.html", page)
    for stale in folder.glob("*.js"):
        if stale.name not in written:
            stale.unlink()
