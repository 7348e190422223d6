"""Writes a review's findings as SARIF 2.1.0."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import agent_box
from action.findings import Located
from action.markdown import defused

FILE = "review.sarif"
_RULE = {"id": "review", "shortDescription": {"text": "A finding of the agent's review"}}


def log(findings: Sequence[Located]) -> dict[str, Any]:
    """Returns a SARIF log with one result for each finding."""
    driver = {"name": "agent-box", "version": agent_box.__version__, "rules": [_RULE]}
    return {
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": [_result(each) for each in findings]}],
    }


def _result(found: Located) -> dict[str, Any]:
    file, region = {"uri": quote(found.path)}, {"startLine": found.first, "endLine": found.last}
    result: dict[str, Any] = {
        "ruleId": _RULE["id"],
        "level": found.finding.severity,
        "message": {"text": _escaped(defused(found.finding.message))},
        "locations": [{"physicalLocation": {"artifactLocation": file} | ({"region": region} if found.exists else {})}],
        "partialFingerprints": {"agentBoxLine/v1": found.fingerprint},
    }
    if (text := found.finding.suggestion) is not None and found.exists:
        # A region of lines leaves out the last one's end. A deletion has to take that too.
        deleted = region if text else {"startLine": found.first, "endLine": found.last + 1, "endColumn": 1}
        replacement = {"deletedRegion": deleted, "insertedContent": {"text": text.removesuffix("\n")}}
        result["fixes"] = [{"artifactChanges": [{"artifactLocation": file, "replacements": [replacement]}]}]
    return result


def _escaped(text: str) -> str:
    """Keeps SARIF's own syntax out of a message: brackets make links, and braces make placeholders."""
    return re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")
