"""The Action's run: from its inputs, which arrive in the environment, to one `agent-box` command.

What is known of the outcome is recorded at every moment, for the later steps, in case this is killed.
"""

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from action import issue, job, post
from action.checkout import policy_commit
from action.job import given
from agent_box.runner.config.files import RefFiles, Unreadable
from agent_box.runner.config.output_schema.parsing import map_strings
from agent_box.runner.log.file import parse_event
from agent_box.runner.ui.labelled import labelled
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit
from agent_box.runner.workspace.source import Source

FLAGS = ("model", "base-url", "mode", "check", "attempts", "best-of", "changes", "branch", "message", "base", "image")


def arguments(as_shown: Callable[[str], str]) -> list[str]:
    """Turns the Action's inputs into the arguments of `agent-box`. Raises `UsageError`."""
    if bool(given("prompt")) == bool(given("task")):
        raise UsageError("The Action takes either `prompt` or `task`; give exactly one of them.")
    if given("inputs") and not given("task"):
        raise UsageError("`inputs` belongs to a task; give `task`, or leave `inputs` out.")
    try:
        more = shlex.split(given("args"))
    except ValueError as error:
        raise UsageError(f"`args` can't be split into words ({error}); quote it as in a shell.") from None
    flags = [*more, *(f"--{name}={given(name)}" for name in FLAGS if given(name)), *task_inputs(as_shown)]
    commit = policy_commit()
    flags += ["--output=jsonl", f"--policy-ref={commit}", *post.prepare()]
    if given("output-schema"):
        flags.append(f"--output-schema={schema_file(commit)}")
    return ["task", *flags, "--", given("task")] if given("task") else ["run", *flags, "-"]


def task_inputs(as_shown: Callable[[str], str]) -> list[str]:
    """Turns `inputs` into --input flags.

    It is JSON, because a line break in a value could otherwise set another input.
    """
    try:
        values = json.loads(given("inputs") or "{}")
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise UsageError('`inputs` is not a JSON object; write it as {"name": "value"}, with toJSON for outside text.')
    shown = {name: map_strings(each, as_shown) for name, each in values.items()}
    return [f"--input={name}={each if isinstance(each, str) else json.dumps(each)}" for name, each in shown.items()]


def schema_file(commit: str) -> Path:
    """Returns a file that holds `output-schema`. One in the repo is read from `commit`, like the policy."""
    schema, copy = given("output-schema"), job.own_file("output-schema.json")
    if schema.startswith("{"):
        copy.write_bytes(os.fsencode(schema))
        return copy
    path, files = Path(os.path.abspath(schema)), RefFiles(Source.locate(Path.cwd()), commit)
    if not path.is_relative_to(files.top):
        return path
    try:
        copy.write_bytes(files.read(path).data)
    except Unreadable as error:
        raise UsageError(f"`output-schema`: {schema} {error}; commit it to the base, or give the JSON.") from None
    return copy


def default_variables(*, racing: bool) -> dict[str, str]:
    """Turns shared bases off where no other session could use one: GitHub throws its machines away after a job."""
    alone = os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted" and not racing
    return {"AGENT_BOX_OVERLAY": "0"} if alone else {}


def run(words: list[str], prompt_text: str) -> int:
    """Runs `agent-box`, prints its progress, keeps the outcome up to date, and returns its exit code."""
    command = [str(Path(sys.executable).with_name("agent-box")), *words]
    racing = any(word.startswith("--best-of") for word in words)
    env = default_variables(racing=racing) | job.command_environment()
    progress: dict[str, PlainProgress] = {}  # by session
    known: dict[str, Any] = {}
    with tempfile.TemporaryFile() as prompt, tempfile.TemporaryFile() as errors:
        prompt.write(os.fsencode(prompt_text))
        prompt.seek(0)
        # In a group of its own it hears each signal once, from here; a second one would end it without a result.
        child = subprocess.Popen(command, stdin=prompt, stdout=subprocess.PIPE, stderr=errors, env=env, process_group=0)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: child.send_signal(received))
        for line in child.stdout or ():
            event = json.loads(line)
            if event["type"] == "result":
                known = {name: value for name, value in event.items() if name != "type"}
                job.save_outcome(known)
                continue
            if not known:
                known = {"session": event["session"]}
                job.save_outcome(known)
            if event["session"] not in progress:
                out = labelled(sys.stdout, len(progress) + 1) if racing else sys.stdout
                progress[event["session"]] = PlainProgress(out)
            progress[event["session"]](parse_event(event))
        code = child.wait()
        errors.seek(0)
        said = errors.read().decode(errors="replace").strip()
    if code < 0:  # killed by a signal, which a shell reports as 128 plus its number
        code = 128 - code
    if "status" not in known:
        known |= {"status": "interrupted" if code in (130, 143) else "error", "error": said[-4000:] or None}
    elif "--verbose" in words:  # otherwise stderr only repeats the events
        emit(said, sys.stdout)
    job.save_outcome(known | {"exit_code": code})
    emit(known["error"] or "", sys.stdout)
    return code


def main() -> int:
    """Runs the Action with workflow commands paused, and returns its exit code."""
    token = secrets.token_hex(16)
    # Everything goes to stdout: the runner reads the two streams apart, so stderr could arrive outside this pause.
    print(f"::stop-commands::{token}", flush=True)
    try:
        job.enter_checkout()
        if given("config"):
            job.own_file("config.yaml").write_bytes(os.fsencode(given("config")))
        as_shown = issue.text_filter()
        return run(arguments(as_shown), as_shown(given("prompt")))
    except post.FAILURES as error:
        job.save_outcome({"status": "error", "error": str(error), "exit_code": 2})
        emit(f"agent-box: {error}", sys.stdout)
        return 2
    finally:
        print(f"\n::{token}::", flush=True)


if __name__ == "__main__":
    sys.exit(main())
