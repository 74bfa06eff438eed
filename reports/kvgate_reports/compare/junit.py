"""The gate's outcome as JUnit XML: one test case for each result, and one for the run."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from kvgate_reports.compare import render
from kvgate_reports.compare.gate import Comparison, Outcome
from kvgate_reports.compare.pairs import Key
from kvgate_reports.text import percent, plain

_WHOLE_RUN: Key = ("declarations and machine", "run")
_TAGS = {"fail": "failure", "error": "error"}
_GRAVEST_FIRST = ("failure", "error", "skipped")


def junit(outcome: Outcome) -> bytes:
    root = Element("testsuites", name="kvgate compare", time="0")
    root.extend(_suite(each, outcome.strict) for each in outcome.comparisons)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _suite(each: Comparison, strict: bool) -> Element:
    said: dict[Key, list[tuple[str, str]]] = {_WHOLE_RUN: []}
    for key, record in each.pair.new.records.items():
        said[key] = [("skipped", record.why)] if record.verdict == "unsupported" else []
    for change in each.changes:
        key = (change.record.case, change.record.check) if change.record else _WHOLE_RUN
        message = f"{change.what}: {change.detail}" if change.detail else change.what
        said.setdefault(key, []).append((_TAGS.get(change.level, ""), message))
    speeds = {"slower": "failure", "undecided": "error"}
    speeds["inconclusive"] = "error" if strict else "skipped"
    for key, row in each.timed.items():
        message = f"{row.verdict}: {percent(row.estimate.change)} ({render.interval(row.estimate)})"
        said[key].append((speeds.get(row.verdict, ""), message))
    for name, group in each.slower_groups.items():
        said[name, "time"] = [("failure", render.group_line(name, group))]

    name = plain(f"{each.pair.new.kernel.name} against {each.pair.base.kernel.name}")
    suite = Element("testsuite", name=name, tests=str(len(said)), time="0")
    for (case, check), entries in said.items():
        test = SubElement(suite, "testcase", classname=name, time="0")
        test.set("name", plain(f"{case} {check}"))
        body = "\n".join(plain(message) for _, message in entries)
        if tag := next((tag for tag in _GRAVEST_FIRST if tag in dict(entries)), None):
            SubElement(test, tag, message=plain(dict(entries)[tag])).text = body
        elif body:
            SubElement(test, "system-out").text = body
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    return suite
