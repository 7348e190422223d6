"""The repo's skills: listed by name and description, and read by the model when it wants one."""

from collections.abc import Mapping

from agent_box.runner.agent.prompt.front_matter import front_matter
from agent_box.runner.agent.prompt.repo import read_text, real_path
from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry

FOLDER = ".agents/skills"
_HEAD_BYTES = 16 << 10
_FILE_NAMES = ("SKILL.md", "skill.md", "Skill.md")
_INTRODUCTION = (
    "# The repository's skills\n"
    "Each is a guide to one kind of work. When one fits your task, read its file first. Its paths start at its folder."
)


def skills(store: Store, tree: Mapping[str, Entry], room: int) -> tuple[str, list[str]]:
    """Returns the prompt's list of skills, in about `room` bytes, and the files of the skills that can't be used.

    A skill can't be used if its file is missing, gives no description, or has a path that can't be printed.
    """
    root = real_path(store, tree, FOLDER) + "/"
    folders = sorted({path[len(root) :].partition("/")[0] for path in tree if path.startswith(root)})
    lines = []
    faulty = []
    for folder in folders:
        if real_path(store, tree, f"{FOLDER}/{folder}") in tree:  # a file beside the skills, such as a README
            continue
        paths = [f"{FOLDER}/{folder}/{name}" for name in _FILE_NAMES]
        path = next((path for path in paths if real_path(store, tree, path) in tree), paths[0])
        keys = front_matter(read_text(store, tree, path, _HEAD_BYTES))
        if not keys.get("description") or not path.isprintable():
            faulty.append(path)
            continue
        line = f"{shorten(keys.get('name') or folder, 64)} ({path}): {shorten(keys['description'], 1024)}"
        room -= len(line.encode())
        if room < 0:
            lines.append(f"There are more in {FOLDER}.")
            break
        lines.append(line)
    if not lines:
        return "", faulty
    return f"{_INTRODUCTION}\n" + fenced("\n".join(lines)), faulty
