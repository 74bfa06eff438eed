"""A page that draws where the time of a model's decode step goes."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath

from kvgate_reports import pages
from kvgate_reports.results import Results, Step
from kvgate_reports.status import BadInput
from kvgate_reports.text import microseconds


def html(runs: Sequence[Results]) -> bytes:
    if not any(run.steps for run in runs):
        raise BadInput("these results have no decode step; `kvgate bench --model` adds one up")
    return page(runs)


def page(runs: Iterable[Results]) -> bytes:
    return pages.render(
        "steps.html",
        runs=[run for run in runs if run.steps],
        model=_model,
        longest=_longest,
        untimed=_untimed,
        microseconds=microseconds,
    ).encode()


def latest(runs: Iterable[Results]) -> list[Results]:
    """For each model, device and set of steps."""
    newest = {
        (_model(run), run.environment.model, *((s.name, s.kernels) for s in run.steps)): run
        for run in sorted((run for run in runs if run.steps), key=lambda run: run.started)
    }
    return list(newest.values())


def _model(run: Results) -> str:
    path = PurePath(str(run.settings.get("--model") or "model"))
    name = path.parent.name if path.name == "config.json" and path.parent.name else path.name
    ranks = run.settings.get("--tp")
    return f"{name or path}{f', one of {ranks} ranks' if ranks else ''}"


def _longest(run: Results) -> float:
    """The time that fills the picture's width."""
    return max(max(step.timed_us, step.timed_floor_us) for step in run.steps) or 1


def _untimed(step: Step) -> list[str]:
    names = []
    for layers in step.layers:
        calls = [call.operator for call in layers.calls if call.us is None]
        names += [layers.name] if layers.reason else [f"{op} of {layers.name}" for op in calls]
    return list(dict.fromkeys(names))
