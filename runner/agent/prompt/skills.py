"""The repo's skills: listed by name and description, and read by the model when it wants one."""

import contextlib
import re
from collections.abc import Mapping

from agent_box.policies.errors import PolicyError
from agent_box.runner.agent.prompt.repo import read_text, real_path
from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry

FOLDER = ".agents/skills"
_HEAD_BYTES = 16 << 10
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_INTRODUCTION = (
    "# The repository's skills\n"
    "Each is a guide to one kind of work. When one fits your task, read its file first. Its paths start at its folder."
)


def skills(store: Store, tree: Mapping[str, Entry], room: int) -> tuple[str, list[str]]:
    """The section of the prompt, in about `room` bytes, and the files that were left out for lack of a description."""
    root = real_path(store, tree, FOLDER) + "/"
    folders = sorted({path[len(root) :].partition("/")[0] for path in tree if path.startswith(root)})
    lines, faulty = [], []
    for folder in folders:
        paths = (f"{FOLDER}/{folder}/{name}" for name in ("SKILL.md", "skill.md", "Skill.md"))
        path = next((path for path in paths if real_path(store, tree, path) in tree), None)
        if path is None or not path.isprintable():
            continue
        keys = _front_matter(read_text(store, tree, path, _HEAD_BYTES))
        if not keys.get("description"):
            faulty.append(path)
            continue
        line = f"{shorten(keys.get('name') or folder, 64)} ({path}): {shorten(keys['description'], 1024)}"
        room -= len(line.encode())
        if room < 0:
            lines.append(f"There are more in {FOLDER}.")
            break
        lines.append(line)
    return f"{_INTRODUCTION}\n" + fenced("\n".join(lines)) if lines else "", faulty


def _front_matter(text: str) -> dict[str, str]:
    """Each value on one line."""
    from agent_box.policies.documents import read_document

    found = _FRONT_MATTER.match(text)
    # Descriptions often hold an unquoted colon, which YAML refuses and other agents accept.
    keys = dict(re.findall(r"^(\w+):[ \t]*(.*(?:\n+[ \t]+.*)*)", found[1], re.MULTILINE)) if found else {}
    keys = {key: re.sub(r"""(?s)^[|>][+-]?\s|^(["'])(.*)\1\s*$""", r"\2", value) for key, value in keys.items()}
    with contextlib.suppress(PolicyError):
        texts = read_document(found[1].encode(), "").texts if found else {}
        keys = {str(place[0]): value for place, value in texts.items() if len(place) == 1}
    return {key.lower(): " ".join(value.split()) for key, value in keys.items()}
