"""Writes the Action's artifact files, outputs and job summary, however its run ended."""

import json
import os
import secrets
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from action import job, sarif
from agent_box.runner.agent.prompt import template
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line, stripped
from agent_box.runner.util.text import shorten

# An output must fit in one environment variable, of 128 KiB, and the summary in a comment, of 65,536 characters.
TEXT_CHARACTERS = 30_000
JSON_BYTES = 100_000
LISTED = 30
WIDTH = 110
FILES = {
    "result": "result.json",
    "summary": "summary.md",
    "report": "report.html",
    "bundle": "session.bundle",
    "sarif": sarif.FILE,
}


def read_outcome() -> dict[str, Any]:
    """Reads what the earlier steps recorded. A run that gave no status counts as interrupted."""
    known = job.load_outcome()
    if "status" not in known:
        known |= {"status": "interrupted", "error": "The run was stopped before it gave a result."}
    if known.get("session") and not Home.find().log(known["session"]).exists():  # its input was refused
        del known["session"]
    return known


def keep(command: str, session: str, path: Path) -> str | None:
    """Saves a session's report or bundle with an `agent-box` command. Returns why it failed, or None."""
    words = [str(Path(sys.executable).with_name("agent-box")), command, session, "-o", str(path)]
    done = subprocess.run(words, env=job.command_environment(), capture_output=True, errors="replace")
    return f"There is no {path.name}: {done.stderr.strip()[-1000:]}" if done.returncode else None


def summary(result: dict[str, Any], problems: Sequence[str]) -> Iterator[str]:
    """Yields the job summary's blocks of Markdown.

    Outside text appears only inside fences, where it is neither markup, a link nor a mention.
    """
    yield f"## agent-box: {result['status'].replace('_', ' ')}"
    if result.get("url"):
        yield f"Posted as <{result['url']}>."
    if result.get("usage"):
        check = {None: "none", 0: "passed"}.get(result.get("check"), "failed")
        yield table([spending(result) | {"Check": check}])
    if candidates := result.get("candidates"):
        yield "### Candidates"
        yield table([spending(each) | {"Status": each["status"].replace("_", " ")} for each in candidates])
    sections = {
        "Error": shorten(result.get("error") or "", 4000),
        "Reply": shorten(result.get("text") or "", TEXT_CHARACTERS),
        "Changed files": listed(result.get("changed_files", [])),
        "Branch": result.get("branch") or "",
        "Denials": listed(
            [f"{each['tool']}({each['target']}): {each['reason']}" for each in result.get("denials", [])]
        ),
        "Not kept": "\n".join(problems),
    }
    yield from (f"### {heading}\n\n{fenced(text)}" for heading, text in sections.items() if text.strip())


def spending(result: dict[str, Any]) -> dict[str, str]:
    """Returns what a session or a candidate used, as the cells of a table's row."""
    return {
        "Session": result["session"],
        "Steps": f"{result['steps']:,}",
        "Tokens in": f"{result['usage']['input_tokens']:,}",
        "Tokens out": f"{result['usage']['output_tokens']:,}",
        "Cost": "unknown" if result["cost_usd"] is None else f"${result['cost_usd']:.4f}",
    }


def table(rows: Sequence[dict[str, str]]) -> str:
    """Writes a table in Markdown, with the rows' keys as its headings."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def listed(lines: Sequence[str]) -> str:
    """Lists the first lines, each cut to size, and counts the rest."""
    more = [f"… and {len(lines) - LISTED:,} more"] if len(lines) > LISTED else []
    return "\n".join([*(shorten(on_one_line(line), 300) for line in lines[:LISTED]), *more])


def fenced(text: str) -> str:
    """Puts text in a code fence.

    Lines are wrapped, as a fence would not do it. That also bounds a run of backticks, and so the fence.
    """
    lines = (
        textwrap.fill(line, WIDTH, expand_tabs=False, break_on_hyphens=False) for line in stripped(text).split("\n")
    )
    return template.fenced("".join(f"{line}\n" for line in lines), "text")


def outputs(result: dict[str, Any]) -> dict[str, object]:
    """Returns the Action's outputs by name, each cut to fit an environment variable."""
    files = list(result.get("changed_files", []))
    while len(json.dumps(files)) > JSON_BYTES:
        del files[len(files) * 9 // 10 :]
    plain = ("status", "exit_code", "session", "branch", "commit", "url")
    costs = [each["cost_usd"] for each in result.get("candidates", [result]) if each.get("cost_usd") is not None]
    return {name.replace("_", "-"): result.get(name) for name in plain} | {
        "cost-usd": sum(costs) if costs else None,
        "text": shorten(result.get("text") or "", TEXT_CHARACTERS),
        "error": shorten(result.get("error") or "", TEXT_CHARACTERS),
        "changed": json.dumps(bool(result.get("changed_files"))),
        "changed-files": json.dumps(files),
        "data": json.dumps(result["data"]) if "data" in result and not is_data_too_large(result) else None,
    }


def is_data_too_large(result: dict[str, Any]) -> bool:
    """Whether `data` can't be an output. It is never cut, since a part would not fit its schema."""
    return len(json.dumps(result.get("data"))) > JSON_BYTES


def assignment(name: str, value: object) -> str:
    """Writes one output as GITHUB_OUTPUT takes it.

    The delimiter is drawn after the value is known, so the value can't hold it.
    """
    delimiter = secrets.token_hex(16)
    return f"{name}<<{delimiter}\n{'' if value is None else stripped(str(value))}\n{delimiter}\n"


def append(variable: str, text: str) -> None:
    """Appends text to the file that an environment variable names."""
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


def main() -> None:
    """Writes the artifact's files, the outputs and the job summary, and annotates what went wrong."""
    os.chdir(os.environ["GITHUB_WORKSPACE"])
    paths = {kind: job.artifact_file(name) for kind, name in FILES.items()}
    result = read_outcome()
    problems = []
    if is_data_too_large(result):
        problems.append(f"The output `data` is empty, since it would be over {JSON_BYTES:,} bytes; read `result-file`.")
    if result.get("session"):
        for command, path in (("report", paths["report"]), ("export", paths["bundle"])):
            if problem := keep(command, result["session"], path):
                problems.append(problem)
    markdown = "\n\n".join(summary(result, problems)) + "\n"
    paths["result"].write_text(json.dumps(result, indent=2) + "\n")
    paths["summary"].write_text(markdown, encoding="utf-8")
    values = outputs(result) | {f"{kind}-file": path if path.exists() else None for kind, path in paths.items()}
    append("GITHUB_OUTPUT", "".join(assignment(name, value) for name, value in values.items()))
    append("GITHUB_STEP_SUMMARY", markdown)
    for problem in problems:
        job.annotate("warning", problem)
    if result["status"] != "completed":
        job.annotate("error", result.get("error") or f"The run ended as {result['status']}.")


if __name__ == "__main__":
    main()
