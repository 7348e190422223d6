"""The Action's run: from its inputs, which arrive in the environment, to one `agent-box` command.

What is known of the outcome is in `outcome.json` at every moment, for `publish.py`, in case this is killed.
"""

import base64
import json
import os
import re
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from agent_box.runner.log.file import parse_event
from agent_box.runner.ui.labelled import labelled
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit

FLAGS = ("model", "base-url", "mode", "check", "attempts", "best-of", "changes", "branch", "image")
FETCH_SECONDS = 600


def given(name: str) -> str:
    """Returns one of the Action's inputs; empty if it was not given."""
    return os.environ.get("ACTION_" + name.upper().replace("-", "_"), "").strip()


def arguments() -> list[str]:
    """Turns the Action's inputs into the arguments of `agent-box`. Raises `UsageError`."""
    if bool(given("prompt")) == bool(given("task")):
        raise UsageError("The Action takes either `prompt` or `task`; give exactly one of them.")
    if given("inputs") and not given("task"):
        raise UsageError("`inputs` belongs to a task; give `task`, or leave `inputs` out.")
    try:
        more = shlex.split(given("args"))
    except ValueError as error:
        raise UsageError(f"`args` can't be split into words ({error}); quote it as in a shell.") from None
    flags = [*more, *(f"--{name}={given(name)}" for name in FLAGS if given(name)), *task_inputs()]
    flags += ["--output=jsonl", f"--policy-ref={policy_commit()}"]
    return ["task", *flags, "--", given("task")] if given("task") else ["run", *flags, "-"]


def task_inputs() -> list[str]:
    """Turns `inputs` into --input flags.

    It is JSON, because a line break in a value could otherwise set another input.
    """
    try:
        values = json.loads(given("inputs") or "{}")
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise UsageError('`inputs` is not a JSON object; write it as {"name": "value"}, with toJSON for outside text.')
    return [f"--input={name}={each if isinstance(each, str) else json.dumps(each)}" for name, each in values.items()]


def policy_commit() -> str:
    """Returns the commit to read the policy from, and fetches it if need be.

    A name is always looked up at `origin`: a fork's branch may have been checked out under the same one.
    """
    if git("rev-parse", "--git-dir").returncode:
        raise UsageError(f"{Path.cwd()} is not a git checkout; add actions/checkout before this step, or set `repo`.")
    ref = given("policy-ref") or base_commit()
    if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", ref) and not git("cat-file", "-e", f"{ref}^{{commit}}").returncode:
        return ref
    if ref.startswith(("-", "+")) or git("check-ref-format", "--allow-onelevel", ref).returncode:
        raise UsageError(
            f"{ref!r} can't name the policy's commit; set `policy-ref` to a branch, tag or full commit id."
        )
    shallow = git("rev-parse", "--is-shallow-repository").stdout.strip() == "true"
    options = ["--quiet", "--no-tags", "--no-recurse-submodules"]
    if shallow:
        options.append("--depth=1")
    fetched = git("fetch", *options, "origin", ref, **credentials())
    if fetched.returncode:
        cause = fetched.stderr.strip().partition("\n")[0]
        raise UsageError(f"{ref} can't be fetched from origin ({cause}); check `policy-ref` and `github-token`.")
    return git("rev-parse", "FETCH_HEAD^{commit}").stdout.strip()


def base_commit() -> str:
    """Returns the base of the pull request or merge group.

    Without a base, it is the commit that the workflow came from, whatever has been checked out.
    """
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if request := event.get("pull_request"):
        return str(request["base"]["sha"])
    return str(event["merge_group"]["base_sha"] if event.get("merge_group") else os.environ["GITHUB_SHA"])


def credentials() -> dict[str, str]:
    """Returns the variables that give one git command the token.

    The empty value drops a header that the checkout left in its config.
    """
    if not given("github-token"):
        return {}
    key = f"http.{os.environ['GITHUB_SERVER_URL']}/.extraheader"
    basic = base64.b64encode(f"x-access-token:{given('github-token')}".encode()).decode()
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    settings = {"GIT_CONFIG_COUNT": str(first + 2)}
    for number, value in enumerate(("", f"Authorization: Basic {basic}"), first):
        settings |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return settings


def git(*words: str, **settings: str) -> subprocess.CompletedProcess[str]:
    """Runs git with `settings` added to its environment. It never prompts."""
    env = os.environ | settings | {"GIT_TERMINAL_PROMPT": "0"}
    return subprocess.run(["git", *words], env=env, capture_output=True, errors="replace", timeout=FETCH_SECONDS)


def run(words: list[str], outcome: Path) -> int:
    """Runs `agent-box`, prints its progress, keeps `outcome` up to date, and returns its exit code."""
    command = [str(Path(sys.executable).with_name("agent-box")), *words]
    env = {name: value for name, value in os.environ.items() if name != "ACTION_GITHUB_TOKEN"}
    racing = any(word.startswith("--best-of") for word in words)
    progress: dict[str, PlainProgress] = {}  # by session
    known: dict[str, Any] = {}
    with tempfile.TemporaryFile() as prompt, tempfile.TemporaryFile() as errors:
        prompt.write(os.fsencode(given("prompt")))
        prompt.seek(0)
        # In a group of its own it hears each signal once, from here; a second one would end it without a result.
        child = subprocess.Popen(command, stdin=prompt, stdout=subprocess.PIPE, stderr=errors, env=env, process_group=0)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: child.send_signal(received))
        for line in child.stdout or ():
            event = json.loads(line)
            if event["type"] == "result":
                known = {name: value for name, value in event.items() if name != "type"}
                save(outcome, known)
                continue
            if not known:
                known = {"session": event["session"]}
                save(outcome, known)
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
    save(outcome, known | {"exit_code": code})
    emit(known["error"] or "", sys.stdout)
    return code


def save(outcome: Path, fields: dict[str, Any]) -> None:
    """Replaces the outcome file in one step, so that a kill leaves it whole."""
    draft = outcome.with_suffix(".part")
    draft.write_text(json.dumps(fields))
    draft.replace(outcome)


def main() -> int:
    """Runs the Action with workflow commands paused, and returns its exit code."""
    outcome = Path(given("folder"), "outcome.json")
    token = secrets.token_hex(16)
    # Everything goes to stdout: the runner reads the two streams apart, so stderr could arrive outside this pause.
    print(f"::stop-commands::{token}", flush=True)
    try:
        os.chdir(given("repo") or ".")
        return run(arguments(), outcome)
    except (UsageError, OSError, subprocess.TimeoutExpired) as error:
        save(outcome, {"status": "error", "error": str(error), "exit_code": 2})
        emit(f"agent-box: {error}", sys.stdout)
        return 2
    finally:
        print(f"\n::{token}::", flush=True)


if __name__ == "__main__":
    sys.exit(main())
