"""Building a test from the ways in which a measure is judged."""

from dataclasses import dataclass, field

from kvgate_reports.qualify.model import Hardware, Test


@dataclass
class Findings:
    """The test fails if any way does. With none, the measure is only recorded."""

    name: str
    measure: str = ""
    failed: list[str] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def judge(self, sound: bool, detail: str) -> None:
        (self.passed if sound else self.failed).append(detail)

    def forbid(self, found: object, detail: str) -> None:
        """Says nothing of what is absent."""
        self.judge(not found, detail if found else "")

    def test(self) -> Test:
        said = [self.measure, *(self.failed or self.missing or self.passed)]
        detail = "; ".join(filter(None, said))
        if self.failed or self.missing:
            return Test(self.name, "fail" if self.failed else "not run", detail)
        if self.passed:
            return Test(self.name, "pass", detail)
        return Test(self.name, "note", f"{detail}; there is nothing to judge it by")


def trouble(name: str, step: Hardware) -> Test | None:
    if step.failure:
        return Test(name, "fail", step.failure)
    if step.not_run or not (step.facts or step.rates or step.rounds):
        return Test(name, "not run", step.not_run or "the report has no such measurement")
    return None
