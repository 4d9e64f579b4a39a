"""Results as a summary line, as JSON and as JUnit XML."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from t7.files import replacing
from t7.regression.cases import make_folder_for
from t7.regression.compare import Difference
from t7.regression.layers import LayerDifference
from t7.regression.results import CaseResult
from t7.text import printable

JSON_VERSION = 1
_COUNTED_AS = {
    "pass": "passed",
    "fail": "failed",
    "error": "errors",
    "skip": "skipped",
    "updated": "updated",
}
_JUNIT_TAGS = {"fail": "failure", "error": "error", "skip": "skipped"}


def counts(results: Sequence[CaseResult]) -> dict[str, int]:
    found = Counter[str](result.status for result in results)
    return {word: found[status] for status, word in _COUNTED_AS.items()}


def summary(results: Sequence[CaseResult]) -> str:
    parts = [f"{n} {word}" for word, n in counts(results).items() if n or word == "passed"]
    known = sum(bool(result.known) for result in results)
    line = re.sub(r"\b1 errors", "1 error", ", ".join(parts))
    return f"{line} ({known} with a known difference)" if known else line


def as_json(results: Sequence[CaseResult]) -> dict[str, Any]:
    cases = [
        {
            "file": result.path and str(result.path),
            "name": result.name,
            "status": result.status,
            "reason": result.reason,
            "worst": result.worst and _difference(result.worst),
            "fields": [_difference(item) for item in result.differences],
            "known_differences": [_difference(item) for item in result.known],
            "first_layer": result.layer and _layer(result.layer),
            "layers_compared": result.layers_compared,
            "picture": result.picture and str(result.picture),
            "notes": result.notes,
        }
        for result in results
    ]
    return {"version": JSON_VERSION, **counts(results), "cases": cases}


def _difference(item: Difference) -> dict[str, Any]:
    error = item.error if math.isfinite(item.error) else None  # JSON has no infinity
    return vars(item) | {"error": error, "passed": item.passed}


def _layer(item: LayerDifference) -> dict[str, Any]:
    return {"layer": item.layer, "recorded_as": item.recorded_as} | _difference(item.difference)


def write_junit(path: Path, results: Sequence[CaseResult]) -> None:
    """A suite for each file, and a test for each case."""
    root = ElementTree.Element("testsuites", _totals(results), name="t7 check")
    for source, group in itertools.groupby(results, key=lambda result: result.path):
        members, file = list(group), _xml_text(str(source))
        suite = ElementTree.SubElement(root, "testsuite", _totals(members), name=file)
        for result in members:
            name = _xml_text(result.name)
            test = ElementTree.SubElement(suite, "testcase", classname=file, name=name)
            lines = [_xml_text(line) for line in result.explanation()]
            tag = _JUNIT_TAGS.get(result.status, "system-out")
            message = {"message": "; ".join(lines)} if result.status in _JUNIT_TAGS else {}
            ElementTree.SubElement(test, tag, message).text = "\n".join(lines)
    ElementTree.indent(root)
    make_folder_for(path)
    with replacing(path) as stream:
        ElementTree.ElementTree(root).write(stream, "utf-8", xml_declaration=True)


def is_junit(path: Path) -> bool:
    """Whether `write_junit` wrote it."""
    with path.open("rb") as file:
        return bool(re.match(rb'<\?xml [^>]*>\s*<testsuites [^>]*name="t7 check"', file.read(512)))


def _totals(results: Sequence[CaseResult]) -> dict[str, str]:
    _, failures, errors, skipped, _ = counts(results).values()
    totals = {"tests": len(results), "failures": failures, "errors": errors, "skipped": skipped}
    return {name: str(total) for name, total in totals.items()}


def _xml_text(text: str) -> str:
    """XML forbids these two code points as well as control characters."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
