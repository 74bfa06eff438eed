"""The pytest plug-in: a suite's cases as tests, and --kvgate-guard for a project's own tests."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import pytest

from kvgate import guard
from kvgate.suite_run import CommandFailed, Record, SuiteRun, describe

FIXTURE = "kvgate_case"
RAN = "kvgate_ran"


@dataclass(frozen=True)
class Case:
    id: str
    records: list[Record]  # As in a results file: one for each check.

    def verify(self) -> None:
        """Fails at a finding or at a check that could not run; skips an unsupported case."""
        bad = [record for record in self.records if record["verdict"] in ("fail", "not_run")]
        verdicts = {record["verdict"] for record in self.records}
        if bad:
            pytest.fail("\n\n".join(map(describe, bad)), pytrace=False)
        if "known_failure" in verdicts:
            pytest.xfail("a known failure")
        if "pass" not in verdicts:
            pytest.skip(f"unsupported: {self.records[0].get('reason')}")


class Idle:
    """Fails a session in which a test's kernel declined every case, as skips alone would not."""

    def __init__(self) -> None:
        self._ran: dict[str, bool] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Reports carry these from pytest-xdist's processes too.
        for name, ran in report.user_properties:
            if name == RAN:
                test = report.nodeid.partition("[")[0]
                self._ran[test] = self._ran.get(test, False) or bool(ran)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for test in (test for test, ran in self._ran.items() if not ran):
            terminalreporter.write_line(f"NOT CHECKED  {test}: no case was supported", red=True)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not all(self._ran.values()) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kvgate")
    group.addoption("--kvgate-suite", metavar="SUITE", help="use this suite in every kvgate marker")
    group.addoption("--kvgate-device", metavar="cpu|cuda[:N]", help="likewise, this device")
    group.addoption(
        "--kvgate-guard",
        action="store_true",
        help="poison PyTorch's CUDA tensors and put unmapped memory after each",
    )
    group.addoption(
        "--kvgate-canaries",
        action="store_true",
        help="as --kvgate-guard, with canaries only: nothing faults, and stray reads go unseen",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may start CUDA, so this cannot wait for pytest_configure.
    options = early_config.known_args_namespace
    if options.kvgate_guard or options.kvgate_canaries:
        try:
            guard.install(canaries=options.kvgate_canaries)
        except (guard.Unavailable, OSError) as reason:
            raise pytest.UsageError(f"--kvgate-guard: {reason}") from reason


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"kvgate(suite, kernel, device, flags): gives {FIXTURE} each case of a kvgate suite",
    )
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Idle())
    # A plug-in that a conftest.py names is loaded too late for the hook above.
    if not guard.installed():
        pytest_load_initial_conftests(config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield
    finally:
        if failure := guard.settle():
            # An error of the device stays, where one of a canary is reported once.
            if guard.settle():
                item.session.shouldstop = "the GPU cannot be used by this process after that fault"
            pytest.fail(f"kvgate guard: {failure}", pytrace=False)


def _arguments(
    suite: str = "smoke",
    kernel: object = None,
    device: str | None = None,
    flags: tuple[str, ...] = (),
    *,
    config: pytest.Config,
) -> list[str]:
    arguments = [config.getoption("kvgate_suite") or suite, *flags]
    if kernel is not None:
        arguments += ["--kernel", str(kernel)]
    if device := config.getoption("kvgate_device") or device:
        arguments += ["--device", device]
    return arguments


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if FIXTURE not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker("kvgate")
    if marker is None:
        pytest.fail(f'{FIXTURE} needs @pytest.mark.kvgate("SUITE", kernel=...)', pytrace=False)
    arguments = _arguments(*marker.args, **marker.kwargs, config=metafunc.config)
    run = SuiteRun(arguments, metafunc.definition.path.parent)
    try:
        cases = run.cases
    except CommandFailed as error:
        raise pytest.Collector.CollectError(str(error)) from None
    if not cases:
        raise pytest.Collector.CollectError(f"kvgate: no case of {arguments[0]} suits this kernel")
    metafunc.parametrize(FIXTURE, [(run, case) for case in cases], ids=cases, indirect=True)


def _selected(session: pytest.Session, run: SuiteRun) -> Iterator[str]:
    # Under pytest-xdist a process cannot know which of the tests it will get.
    if hasattr(session.config, "workerinput"):
        return
    for item in session.items:
        other, case = getattr(getattr(item, "callspec", None), "params", {}).get(FIXTURE, (0, ""))
        if other is run:
            yield case


@pytest.fixture
def kvgate_case(request: pytest.FixtureRequest) -> Case:
    """One case of the suite that the test's kvgate marker names, already checked."""
    run, case = request.param
    records = run.records(case, _selected(request.session, run))
    ran = any(record["verdict"] != "unsupported" for record in records)
    request.node.user_properties.append((RAN, ran))
    return Case(case, records)
