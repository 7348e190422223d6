"""Says why a command failed or was stopped."""

import codecs
import re

from agent_box.runner.tools.bounds import CONTINUATION_BYTES
from agent_box.sandbox.answers import Finished, Output
from agent_box.sandbox.container import Capture

_NOT_FOUND = re.compile(
    rb"(?:^|: )([\w.+-]{1,60}): (?:command )?not found$|^/usr/bin/env: \W*([\w.+-]{1,60})\W*: No such", re.M
)
_ROOT = "sudo"
_NEEDS_ROOT = re.compile(
    rb"are you root\?|/var/lib/apt/lists/.*Permission denied|superuser privileges|^sudo: |Unable to lock database", re.M
)

NOT_UTF8 = "this is not all UTF-8: \ufffd stands for bytes of another encoding, so don't copy it into a file"


def missing_program(done: Finished) -> str | None:
    """Returns the name of the program that a failed command did not find."""
    return not_found_in(done.output) if done.exit_code else None


def not_found_in(output: Output) -> str | None:
    """Returns the name of a program that the end of an output says is missing; `sudo` if root is."""
    end = (output.tail or output.head)[-2000:]
    if _NEEDS_ROOT.search(end):
        return _ROOT
    found = _NOT_FOUND.search(end)
    return (found[1] or found[2]).decode() if found else None


def advise(missing: str | None, may_install: bool) -> tuple[list[str], str | None]:
    """Returns what the model is told of a missing program, and what the user is."""
    if not missing:
        return [], None
    way = "use the install tool"
    if not may_install:
        way = "tell the user to add it to sandbox.packages in .agent-box/policy.yaml"
    if missing == _ROOT:
        return [f"there is no root in the sandbox. For a system package, {way}"], None
    notice = f"The sandbox has no {missing}; sandbox.packages, setup or image in the policy can supply it."
    return [f"{missing} is not installed. If you can't install it without root, find its package and {way}"], notice


def undecodable(output: Output) -> list[str]:
    """Returns a note for the model if an output has bytes that it can't be shown. A cut in a character is none."""
    try:
        codecs.utf_8_decode(output.head, "strict", not output.tail)
        output.tail.lstrip(CONTINUATION_BYTES).decode()
    except UnicodeDecodeError:
        return [NOT_UTF8]
    return []


def what_stopped(done: Finished, capture: Capture, timeout: float) -> list[str]:
    """Names each limit that a command ran into, in plain words."""
    notes = []
    if done.timed_out:
        notes.append(f"timed out after {timeout:g} s: the command and all that it started were killed")
    if done.output.stopped == "cap":
        notes.append(f"stopped: the output passed the cap of {capture.cap:,} bytes, and only that much was kept")
    elif done.output.stopped:
        notes.append(f"stopped: the output could not be saved ({done.output.stopped})")
    if done.out_of_memory:
        notes.append("a process was killed because the sandbox ran out of memory (the cap is sandbox.memory)")
    if done.out_of_processes:
        notes.append("a process or thread could not start because the sandbox was at its cap (sandbox.pids)")
    if done.killed_strays:
        notes.append("the processes that earlier commands left running were killed, to get under the cap on processes")
    return notes
