"""Captures the variables that set-up leaves in the shell's profile.

That is done once, and the host keeps them: the agent can write to the profile, so no later command may source it.
"""

import re
import shlex
from collections.abc import Collection, Mapping

from agent_box.sandbox.container import Container
from agent_box.sandbox.engine import WORKSPACE
from agent_box.sandbox.environment import KEEP_PATH

SECONDS = 60
MAX_BYTES = 256 << 10

# By name. Between the parts of a value goes the one that it would otherwise have. PATH's two parts are its new folders.
Exports = dict[str, list[str]]

# An installer's lines, or its own file, would otherwise have the last word on a login shell's PATH.
_KEEP_LOGIN_PATH = f"""
for _agent_box_file in ~/.profile ~/.bash_profile; do
  [ -L "$_agent_box_file" ] || printf '\\n%s' {shlex.quote(KEEP_PATH)} >> "$_agent_box_file"
done
"""
_END = "=end"
# The profile shares this shell, and may define any plain name or set IFS or any option.
_LIST_BEFORE_AND_AFTER = f"""
_agent_box_list() {{
  local IFS=$'\\n' _agent_box_name
  set +aeu
  for _agent_box_name in $(compgen -e); do printf '%s=%s\\0' "$_agent_box_name" "${{!_agent_box_name}}"; done
  printf '{_END}\\0'
}}
unset SANDBOX_PATH
_agent_box_list
for _agent_box_file in ~/.profile ~/.bash_login ~/.bash_profile ~/.bashrc; do
  . "$_agent_box_file" || :
  set +eu
done >&2
_agent_box_list
"""
# A shell's own state, what would source a file again, what keeps commands from waiting for a person, and the proxy.
_NOT_TAKEN = re.compile(
    r"_|_agent_box_\w+|PWD|OLDPWD|SHLVL|SHELL|HOME|PS\d|PROMPT_COMMAND|HIST\w+|LINES|COLUMNS|LS_COLORS|ENV|BASH\w*"
    r"|SHELLOPTS|IFS|SANDBOX_PATH|TERM|VISUAL|(GIT_)?(PAGER|EDITOR)|SSH_(AUTH_SOCK|AGENT_PID)"
    r"|(?i:(YARN_)?(HTTPS?|NO)_PROXY)"
)
# Lists of options in which the sandbox has its own: Java's proxy, and pytest's cache in read-only mode.
_ONLY_ADDED_TO = ("JAVA_TOOL_OPTIONS", "MAVEN_OPTS", "PYTEST_ADDOPTS")


class ProfileError(Exception):
    """The profile could not be read. The message is a phrase that says why."""


async def capture(container: Container, secrets: Collection[str]) -> tuple[Exports, list[str]]:
    """Sources the profile. Returns what that changed, and the variables left out for holding one of `secrets`."""
    # Interactive, since most .bashrc files return at once in any other shell.
    command = ["bash", "--norc", "--noprofile", "-i", "-c", _KEEP_LOGIN_PATH + _LIST_BEFORE_AND_AFTER]
    ended, output, _ = await container.execute(command, None, WORKSPACE, {}, SECONDS, MAX_BYTES)
    if len(output) >= MAX_BYTES:
        raise ProfileError(f"its variables take over {MAX_BYTES >> 10} KiB")
    *listings, _ = output.decode(errors="replace").split(f"\0{_END}\0")
    if len(listings) != 2:
        raise ProfileError(f"it took over {SECONDS} seconds" if ended.timed_out else "it ends the shell")
    before, after = map(_variables_in, listings)
    found = exports(before, after)
    withheld = [name for name in found if any(secret in after[name] for secret in secrets)]
    return {name: parts for name, parts in found.items() if name not in withheld}, withheld


def exports(before: Mapping[str, str], after: Mapping[str, str]) -> Exports:
    """Describes how variables have changed, so that a later change to `sandbox.env` still shows through."""
    found: Exports = {}
    for name, value in after.items():
        old = before.get(name)
        if value == old or _NOT_TAKEN.fullmatch(name) or not name.isidentifier():
            continue
        if name == "PATH":
            found[name] = _new_folders(old or "", value)
        elif old and re.search(rf"(^|[: ]){re.escape(old)}($|[: ])", value):
            found[name] = value.split(old, 1)
        elif name in _ONLY_ADDED_TO:
            found[name] = ["", f" {value}"]
        else:
            found[name] = [value]
    return found


def _variables_in(listing: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in listing.split("\0"))
    return {name: value for name, _, value in entries}


def _new_folders(old: str, new: str) -> list[str]:
    """Returns what a PATH has gained, in two parts: before its last old folder, and after it."""
    known = set(old.split(":"))
    folders = [folder for folder in dict.fromkeys(new.split(":")) if folder]
    end = max((place for place, folder in enumerate(folders) if folder in known), default=len(folders))
    return [":".join(folder for folder in part if folder not in known) for part in (folders[:end], folders[end:])]
