"""Captures the variables that set-up leaves in the shell's profile.

That is done once, and the host keeps them: the agent can write to the profile, so no later command may source it.
"""

import re
from collections.abc import Collection, Mapping

from agent_box.sandbox.container import Container
from agent_box.sandbox.engine import WORKSPACE

SECONDS = 60
MAX_BYTES = 256 << 10

# By name. Between the parts of a value goes the one that it would otherwise have. PATH's one part has its new folders.
Exports = dict[str, list[str]]

_END = "=end"
_SCRIPT = f"""
list() {{ for name in $(compgen -e); do printf '%s=%s\\0' "$name" "${{!name}}"; done; printf '{_END}\\0'; }}
list
for file in ~/.profile ~/.bash_login ~/.bash_profile ~/.bashrc; do [ ! -r "$file" ] || . "$file"; set +eu; done >&2
list
"""
# A shell's own state, what would source a file again, and what keeps commands from waiting for a person.
_NOT_TAKEN = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|HOME|PS\d|PROMPT_COMMAND|HIST\w+|LINES|COLUMNS|LS_COLORS|ENV|BASH\w*|SHELLOPTS"
    r"|SANDBOX_PATH|TERM|VISUAL|(GIT_)?(PAGER|EDITOR)|(HTTPS?|NO)_PROXY|(https?|no)_proxy|SSH_(AUTH_SOCK|AGENT_PID)"
)


class ProfileError(Exception):
    """The profile could not be read. The message is a phrase that says why."""


async def capture(container: Container, secrets: Collection[str]) -> Exports:
    """Sources the profile, and returns what that changed. A value that holds one of `secrets` is left out."""
    # Interactive, since most .bashrc files return at once in any other shell.
    command = ["bash", "--norc", "--noprofile", "-i", "-c", _SCRIPT]
    ended, output, _ = await container.execute(command, None, WORKSPACE, {}, SECONDS, MAX_BYTES)
    if len(output) >= MAX_BYTES:
        raise ProfileError(f"its variables take over {MAX_BYTES >> 10} KiB")
    *lists, _ = output.decode(errors="replace").split(f"\0{_END}\0")
    if len(lists) != 2:
        raise ProfileError("it ends the shell" if ended.exit_code is not None else f"it took over {SECONDS} seconds")
    before, after = (dict(entry.partition("=")[::2] for entry in each.split("\0")) for each in lists)
    return exports(before, {name: value for name, value in after.items() if not any(each in value for each in secrets)})


def exports(before: Mapping[str, str], after: Mapping[str, str]) -> Exports:
    """Describes how variables have changed, so that a later change to `sandbox.env` still shows through."""
    found: Exports = {}
    for name, value in after.items():
        old = before.get(name)
        if value == old or _NOT_TAKEN.fullmatch(name) or not name.isidentifier():
            continue
        if name != "PATH":
            extends = old and re.search(rf"(^|[: ]){re.escape(old)}($|[: ])", value)
            found[name] = value.split(old, 1) if extends else [value]
        elif new := [each for each in dict.fromkeys(value.split(":")) if each and each not in (old or "").split(":")]:
            found[name] = [":".join(new)]
    return found
