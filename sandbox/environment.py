"""What commands find around them, so that they just work without a person at the keyboard."""

import re
from collections.abc import Mapping

from agent_box.sandbox.engine import HOME, WORKSPACE

_KEEP_PATH = '# /etc/profile resets PATH.\nexport PATH="${SANDBOX_PATH:+$SANDBOX_PATH:}$PATH"\n'
HOME_FILES = {
    ".gitconfig": (
        "[user]\n\tname = agent-box\n\temail = agent-box@example.com\n"
        "[init]\n\tdefaultBranch = main\n"
        "[safe]\n\tdirectory = *\n"
        "[gc]\n\tauto = 0\n"
    ),
    ".bash_profile": _KEEP_PATH,
    ".profile": _KEEP_PATH,
    ".bashrc": "",  # installers add their lines only to one that exists
}


def variables(read_only: bool, extra: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables for commands.

    `$NAME` stands for the value that the image gives it. In `extra`, a variable's own name stands for ours.
    """
    env = {
        "HOME": HOME,
        "PATH": f"{WORKSPACE}/.venv/bin:{WORKSPACE}/node_modules/.bin:{HOME}/.local/bin:${{PATH}}",
        "LC_CTYPE": "C.UTF-8",  # not LANG, which would have every program load a dozen files
        "SHELL": "/bin/bash",  # or every shell looks its user up
        "TERM": "dumb",
        "PAGER": "cat",
        "GIT_PAGER": "cat",
        "EDITOR": "true",
        "GIT_EDITOR": "true",
        "GIT_TERMINAL_PROMPT": "0",
        # Python trusts bytecode by size and whole seconds, so a quick edit of the same length would run stale code.
        "PYTHONDONTWRITEBYTECODE": "1",
        # Or a command that times out would lose what it had printed.
        "PYTHONUNBUFFERED": "1",
    }
    if read_only:
        env |= {
            "PYTEST_ADDOPTS": "$PYTEST_ADDOPTS -o cache_dir=/tmp/pytest-cache",
            "RUFF_CACHE_DIR": "/tmp/ruff-cache",
            "MYPY_CACHE_DIR": "/tmp/mypy-cache",
        }
    for name, value in extra.items():
        parts = re.split(rf"\${re.escape(name)}\b|\$\{{{re.escape(name)}\}}", value)
        env[name] = env[name].join(parts) if name in env else value
    return env
