"""What commands find around them, so that they just work without a person at the keyboard."""

import re
from collections.abc import Mapping

from agent_box.sandbox.engine import HOME, WORKSPACE
from agent_box.sandbox.guest.frames import BYTECODE

KEEP_PATH = '# /etc/profile resets PATH.\nexport PATH="${SANDBOX_PATH:+$SANDBOX_PATH:}$PATH"\n'
HOME_FILES = {
    ".gitconfig": (
        "[user]\n\tname = agent-box\n\temail = agent-box@example.com\n"
        "[init]\n\tdefaultBranch = main\n"
        "[safe]\n\tdirectory = *\n"
        "[gc]\n\tauto = 0\n"
    ),
    ".bash_profile": KEEP_PATH,
    ".profile": KEEP_PATH,
    ".bashrc": "",  # installers add their lines only to one that exists
}
# In a terminal, the model edits the file with its tools meanwhile. Elsewhere it is taken as it is.
_GIT_EDITOR = """f() {
if [ -t 0 ]; then echo "Edit $1 with your tools, then send this job a line end."; read -r line
elif [ "${1##*/}" = git-rebase-todo ]; then echo "There is no editor, so the list of commits was taken as it is. \
To change it, set GIT_SEQUENCE_EDITOR to a command such as sed -i, or run this as a job with tty." >&2
fi; }; f"""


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
        "GIT_EDITOR": _GIT_EDITOR,
        "GIT_TERMINAL_PROMPT": "0",
        # Writable even for the image's own files and in read-only mode. The guest sees to it that none is stale.
        "PYTHONPYCACHEPREFIX": BYTECODE,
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
