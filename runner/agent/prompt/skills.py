"""The repo's skills: listed by name and description, and read by the model when it wants one."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass

from agent_box.runner.agent.prompt.checkpoint_files import CheckpointFiles, NotText
from agent_box.runner.agent.prompt.front_matter import front_matter
from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workspace.guidance import SKILL_FOLDERS

_HEAD_BYTES = 16 << 10
_FILE_NAMES = ("SKILL.md", "skill.md", "Skill.md")
_INTRODUCTION = (
    "# The repository's skills\n"
    "Each is a guide to one kind of work. When one fits your task, read its file first. Its paths start at its folder."
)


@dataclass(frozen=True, kw_only=True)
class Skill:
    """A guide to one kind of work."""

    name: str
    description: str
    path: str  # in the sandbox


def find_skills(files: CheckpointFiles) -> list[Skill]:
    """Returns the skills, the nearest first. One hides any of its name in a later folder of skills."""
    skills: list[Skill] = []
    faulty = []
    for folder in (posixpath.join(place, name) for place in files.folders() for name in SKILL_FOLDERS):
        taken = {skill.name for skill in skills}
        for path in _skill_files(files, folder):
            try:
                keys = front_matter(files.read(path, _HEAD_BYTES))
            except NotText:
                continue
            name = keys.get("name") or path.split("/")[-2]
            if not keys.get("description") or not path.isprintable():
                faulty.append(files.for_user(path))
            elif name not in taken:
                skills.append(Skill(name=name, description=keys["description"], path=files.in_sandbox(path)))
    if faulty:
        files.problems.append(
            f"Not offered as skills, for lack of a SKILL.md with a `description`: {name_list(faulty)}"
        )
    return skills


def skill_list(skills: list[Skill], room: int) -> str:
    """Returns the prompt's list of skills, in about `room` bytes."""
    lines = []
    for place, skill in enumerate(skills):
        line = f"{shorten(skill.name, 64)} ({skill.path}): {shorten(skill.description, 1024)}"
        room -= len(line.encode())
        if room < 0:
            folders = dict.fromkeys(each.path.rsplit("/", 2)[0] for each in skills[place:])
            lines.append(f"There are more in {', '.join(folders)}.")
            break
        lines.append(line)
    return f"{_INTRODUCTION}\n" + fenced("\n".join(lines)) if lines else ""


def _skill_files(files: CheckpointFiles, folder: str) -> Iterator[str]:
    """Yields where each skill in a folder has its file, or should have."""
    names = files.names_in(folder)
    if not names and files.is_link(folder):
        files.problems.append(
            f"{files.for_user(folder)} was not read, since it links to no folder in the sandbox; copy the skills here."
        )
    for name in names:
        if not files.find(f"{folder}/{name}"):  # else it is a file beside the skills, such as a README
            paths = [f"{folder}/{name}/{file}" for file in _FILE_NAMES]
            yield next(filter(files.find, paths), paths[0])
