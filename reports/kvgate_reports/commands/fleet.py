"""Qualifies many nodes or runs a suite's shards on Slurm or Kubernetes, and finds the outliers."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kvgate_reports.commands import qualify
from kvgate_reports.commands.common import (
    at_least,
    dispatch,
    new_parser,
    percentage,
    report_skipped,
)
from kvgate_reports.files import check_outputs, read_json
from kvgate_reports.fleet import campaign, outliers, reading, report, shards
from kvgate_reports.fleet.campaign import MANIFEST, Campaign, Part
from kvgate_reports.fleet.cluster import Cluster
from kvgate_reports.fleet.scheduler import Scheduler
from kvgate_reports.status import BadInput, Status
from kvgate_reports.text import count, plain, some

_ACTIONS = ("report", "submit", "retry")


def main(argv: Sequence[str]) -> int:
    own = list(argv[: argv.index("--")] if "--" in argv else argv)
    parser = new_parser("fleet", __doc__)
    parser.set_defaults(passed_on=list(argv[len(own) + 1 :]), out=None)
    actions = parser.add_subparsers(required=True, metavar="|".join(_ACTIONS))

    summary = actions.add_parser(
        "report", help="on any folder of reports and results (the default)"
    )
    summary.add_argument("folder", type=Path)
    summary.add_argument("--out", type=Path, metavar="FOLDER", help="default: that folder")
    summary.set_defaults(run=_report)

    submit = actions.add_parser(
        "submit",
        help="start jobs, wait for them, and gather their results",
        epilog="After --: options of `kvgate qualify`, or with --shards a check or bench command.",
    )
    submit.add_argument("folder", type=Path, help="for the results; every node must see it")
    work = submit.add_mutually_exclusive_group(required=True)
    work.add_argument("--nodes", metavar="HOSTLIST", help="qualify each: gpu[01-16], or a,b")
    work.add_argument(
        "--selector", metavar="LABELS", help="qualify the Kubernetes nodes that match"
    )
    work.add_argument("--shards", type=at_least(1), metavar="N", help="run a job array")
    submit.add_argument(
        "--sbatch",
        action="append",
        default=[],
        metavar="OPTIONS",
        help="for sbatch, as in --sbatch='--partition=gpu --gpus-per-node=8'",
    )
    _add_kubernetes_options(submit)
    submit.set_defaults(run=_submit)

    retry = actions.add_parser("retry", help="run the lost nodes or shards again, or those named")
    retry.add_argument("folder", type=Path)
    retry.add_argument("names", nargs="*", metavar="NODE-OR-SHARD")
    retry.set_defaults(run=_retry)

    for action in (submit, retry):
        action.add_argument(
            "--wait",
            type=at_least(1),
            default=4 * 3600,
            metavar="SECONDS",
            help="then cancel the jobs that are left, and list them as silent (default 4 hours)",
        )
    for action in (summary, submit, retry):
        action.add_argument(
            "--tolerance",
            type=percentage,
            default=0.03,
            metavar="PERCENT",
            help="a card nearer than this to the median card is no outlier (default 3)",
        )
    if own and own[0] not in (*_ACTIONS, "-h", "--help"):
        own.insert(0, "report")
    return dispatch(parser, own)


def _add_kubernetes_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Kubernetes, in place of Slurm").add_argument
    add("--kubernetes", action="store_true")
    add("--image", help="one that has kvgate on its PATH")
    add(
        "--claim",
        metavar="NAME[:PATH]",
        help="the volume claim, and where this machine has it (default: the folder itself)",
    )
    add("--gpus", type=at_least(0), metavar="N", help="default: all of a node's; 1 for a shard")
    add("--pod", type=Path, metavar="FILE", help="JSON fields for the pod's spec, as tolerations")
    add("--kubeconfig", type=Path, metavar="FILE")
    add("--context")
    add("--namespace")


def _cluster(arguments: argparse.Namespace) -> Cluster | None:
    if not arguments.kubernetes:
        own = ("selector", "image", "claim", "gpus", "pod", "kubeconfig", "context", "namespace")
        if given := [name for name in own if getattr(arguments, name) is not None]:
            raise BadInput(f"--{given[0]} needs --kubernetes")
        return None
    if arguments.sbatch or not (arguments.image and arguments.claim):
        raise BadInput("--kubernetes needs --image and --claim, and takes no --sbatch")
    claim, _, place = arguments.claim.partition(":")
    mount = Path(place or arguments.folder).absolute()
    if not arguments.folder.absolute().is_relative_to(mount):
        raise BadInput(f"{arguments.folder} is not within the claim's {mount}")
    pod = read_json(arguments.pod, dict[str, Any], "a pod's spec") if arguments.pod else {}
    containers = pod.get("containers", [{}])
    if not (isinstance(containers, list) and [type(each) for each in containers] == [dict]):
        raise BadInput(f"{arguments.pod}: `containers` may hold one container's fields")
    return Cluster(
        image=arguments.image,
        claim=claim,
        mount=str(mount),
        namespace=arguments.namespace or "",
        kubeconfig=str(arguments.kubeconfig.absolute()) if arguments.kubeconfig else "",
        context=arguments.context or "",
        gpus=arguments.gpus,
        pod=pod,
    )


def _node_names(arguments: argparse.Namespace, scheduler: Scheduler) -> list[str]:
    if arguments.selector:
        names = scheduler.nodes(arguments.selector)
    elif arguments.kubernetes:
        names = list(dict.fromkeys(name.strip() for name in arguments.nodes.split(",")))
    else:
        names = scheduler.nodes(arguments.nodes)
    if not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
        raise BadInput(
            f"not a list of nodes, or none matches: {arguments.nodes or arguments.selector}"
        )
    return names


def _submit(arguments: argparse.Namespace) -> Status:
    folder, passed_on = arguments.folder, arguments.passed_on
    if (folder / MANIFEST).exists():
        raise BadInput(f"{folder} holds a fleet run; use `kvgate fleet retry`, or another folder")
    if taken := [word for word in passed_on if re.match("--(out|shard|resume|junit)(=|$)", word)]:
        raise BadInput(f"{taken[0]} cannot be given: each job has its own files")
    try:
        options = [word for text in arguments.sbatch for word in shlex.split(text)]
    except ValueError as error:
        raise BadInput(f"--sbatch: {error}") from None
    check_outputs([folder / name for name in (MANIFEST, *report.FILES)], [arguments.pod])
    if arguments.shards:
        if passed_on[:1] not in (["check"], ["bench"]):
            raise BadInput("--shards needs a command, as in `-- check nightly --device cuda`")
        run = Campaign("shards", passed_on, str(Path.cwd()), options, {})
    else:
        qualify.run_parser().parse_args(passed_on)  # A mistake is found here, not on every node.
        run = Campaign("nodes", ["qualify", *passed_on], str(Path.cwd()), options, {})
    run.kubernetes = _cluster(arguments)
    scheduler = run.scheduler(folder)
    if arguments.shards:
        names = [str(index) for index in range(1, arguments.shards + 1)]
    else:
        names = _node_names(arguments, scheduler)
    run.parts = {name: Part() for name in names}
    scheduler.states([])  # Without a cluster, this fails before anything is written.
    return _run(run, scheduler, names, arguments)


def _retry(arguments: argparse.Namespace) -> Status:
    run = campaign.load(arguments.folder)
    if unknown := [name for name in arguments.names if name not in run.parts]:
        raise BadInput(f"{unknown[0]} is not among this run's {run.kind}: {some(list(run.parts))}")
    # Two jobs must never write the same file.
    scheduler = run.scheduler(arguments.folder)
    active = campaign.refresh(run, scheduler)
    names = dict.fromkeys(arguments.names or run.unfinished(arguments.folder))
    return _run(run, scheduler, [name for name in names if name not in active], arguments)


def _run(
    run: Campaign, scheduler: Scheduler, names: list[str], arguments: argparse.Namespace
) -> Status:
    if names:
        campaign.submit(run, scheduler, arguments.folder, names)
    campaign.wait(run, scheduler, arguments.folder, arguments.wait)
    return _report(arguments)


def _report(arguments: argparse.Namespace) -> Status:
    folder, out = arguments.folder, arguments.out or arguments.folder
    run = campaign.load(folder) if (folder / MANIFEST).exists() else None
    lost = {name: run.parts[name].state for name in run.unfinished(folder)} if run else {}
    if run and run.kind == "shards":
        status = _gather(run, folder, out, lost)
    else:
        fleet, inputs = reading.read(folder)
        check_outputs([out / name for name in report.FILES], inputs)
        fleet.lost = lost
        report_skipped(fleet.skipped)
        if not (fleet.nodes or lost):
            raise BadInput(f"{folder}: no qualification reports or results files in this folder")
        report.write(fleet, outliers.examine(fleet, arguments.tolerance), out)
        print(
            report.terminal(fleet) + plain(f"wrote {out / 'fleet.html'}, return.csv and fleet.json")
        )
        status = report.status(fleet)
    if lost:
        again = shlex.join(["kvgate", "fleet", "retry", str(folder)])
        print(plain(f"logs are in {folder / 'logs'}; to run what was lost: {again}"))
    return status


def _gather(run: Campaign, folder: Path, out: Path, lost: dict[str, str]) -> Status:
    for name, state in lost.items():
        print(plain(f"lost  shard {name}  {state}"))
    files = [run.output(folder, name) for name in run.parts if name not in lost]
    if not files:
        return Status.COULD_NOT_RUN
    check_outputs([out / "results.json"], files)
    verdicts, status = shards.gather(files, out / "results.json")
    tally = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items())
    whole = count(len(run.parts), "shard")
    print(plain(f"wrote {out / 'results.json'} from {len(files):,} of {whole}: {tally}"))
    return status
