"""A review's findings: their shape, and where each lies in the reviewed commit."""

import hashlib
import json
import posixpath
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel, Field, ValidationError

from action.checkout import git_bytes
from agent_box.runner.util.errors import UsageError

Severity = Literal["error", "warning", "note"]  # the gravest first; these are SARIF's levels too


class Finding(BaseModel):
    """One problem, as the model reports it."""

    file: str = Field(min_length=1)
    line: int = Field(ge=1)
    end_line: int | None = None
    severity: Severity
    message: str = Field(min_length=1)
    suggestion: str | None = None  # what should replace the lines


class Review(BaseModel):
    """The `data` of a review."""

    summary: str = ""
    findings: list[Finding]


@dataclass(frozen=True, kw_only=True)
class Located:
    """A finding that has been looked up in the commit."""

    finding: Finding
    path: str  # from the top of the repo
    first: int
    last: int
    exists: bool  # whether the commit has those lines
    fingerprint: str  # of the line

    @property
    def wording(self) -> str:
        """A fingerprint of the line together with what is said about it."""
        return _digest(self.fingerprint, self.finding.message.casefold().split())


def read_review(data: object) -> Review:
    """Checks a result's `data`, whose schema the user may have changed. Raises `UsageError`."""
    try:
        # Through JSON with replacement, since half of a surrogate pair can be neither validated nor sent.
        return Review.model_validate_json(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
    except ValidationError as error:
        mistake = error.errors()[0]
        place = ".".join(map(str, ("data", *mistake["loc"])))
        raise UsageError(
            f"The result holds no review ({place}: {mistake['msg']}); use the schema in examples/ci/review.task.yaml."
        ) from None


def locate(review: Review, commit: str) -> list[Located]:
    """Looks each finding up in a commit, and puts the gravest first."""
    findings = sorted(review.findings, key=lambda finding: get_args(Severity).index(finding.severity))
    files = {path: _lines(commit, path) for path in {_path(finding) for finding in findings}}
    return [_located(finding, files[_path(finding)]) for finding in findings]


def _path(finding: Finding) -> str:
    return posixpath.normpath(finding.file.removeprefix("/workspace/")).lstrip("/")


def _lines(commit: str, path: str) -> list[bytes]:
    content = git_bytes("cat-file", "blob", f"{commit}:{path}") if "\0" not in path and len(path) < 1000 else b""
    return [line.strip() for line in content.removesuffix(b"\n").split(b"\n")] if content else []


def _located(finding: Finding, lines: list[bytes]) -> Located:
    path = _path(finding)
    first, last = sorted((finding.line, max(finding.end_line or finding.line, 1)))
    # A line is known by its text, since a push moves it. The count tells apart lines that read the same.
    known_by: tuple[bytes, int] = (b"", first)
    if first <= len(lines):
        known_by = (lines[first - 1], lines[:first].count(lines[first - 1]))
    fingerprint = _digest(path, *known_by)
    return Located(
        finding=finding, path=path, first=first, last=last, exists=last <= len(lines), fingerprint=fingerprint
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
