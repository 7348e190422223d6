"""The versions that a repo pins: in a language's own file, or for Volta, mise, asdf or SDKMAN."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agent_box.runner.config.toolchain.folder import Folder, string, table
from agent_box.runner.config.toolchain.versions import Series
from agent_box.runner.util.text import name_list, shorten

_OWN_FILES = {
    ".nvmrc": "node", ".node-version": "node", ".bun-version": "bun", ".python-version": "python",
    ".ruby-version": "ruby", ".java-version": "java", ".go-version": "go", ".php-version": "php",
}  # fmt: skip
_MISE_FILES = (
    "mise.local.toml", ".mise.local.toml", "mise.toml", ".mise.toml", "mise/config.toml", ".mise/config.toml",
    ".config/mise.toml", ".config/mise/config.toml",
)  # fmt: skip
_ALIASES = {"nodejs": "node", "golang": "go", "dotnet-core": "dotnet"}
_ANY_VERSION = ("latest", "system")
_NUMBER = r"([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})(?![0-9])"


@dataclass(frozen=True)
class Pin:
    """A version that a file asks for."""

    file: str  # from the workspace
    tool: str
    text: str  # as written, so fit only for notes

    def __str__(self) -> str:
        return f"{self.file} asks for {shorten(self.tool, 40)} {shorten(self.text, 40)}"

    def number(self, prefix: str = "") -> Series:
        """Returns the version's numbers, after any `prefix`, which is a pattern. Empty if it has another form."""
        found = re.match(rf"(?:{prefix})?[v^~=]?{_NUMBER}", self.text)
        return tuple(map(int, found[1].split("."))) if found else ()


def find_pin(folder: Folder, tool: str) -> Pin | None:
    """Returns the nearest pin of a tool, in the folder or above it. One such as `latest` counts as none."""
    folder.project.pins_read.add(tool)
    pin = next((pin for each in folder.upwards() for pin in _pins_in(each) if pin.tool == tool), None)
    return pin if pin and pin.text not in _ANY_VERSION else None


def pinned_number(folder: Folder, tool: str, prefix: str = "") -> tuple[Pin | None, Series]:
    """Returns the nearest pin of a tool and its numbers. One with no number counts as none, and leaves a note."""
    pin = find_pin(folder, tool)
    if pin and not pin.number(prefix):
        decline(folder, pin, "that names no release that init knows")
        return None, ()
    return pin, pin.number(prefix) if pin else ()


def decline(folder: Folder, pin: Pin, reason: str) -> None:
    """Tells the user that a pin is not honoured."""
    folder.project.notes.append(f"{pin}, but {reason}; if it matters, set sandbox.image to an image that has it.")


def note_unread_pins(folder: Folder) -> None:
    """Names the tools that are pinned for the folder, and that no toolchain asked about."""
    for each in folder.upwards():
        unread: dict[str, list[str]] = {}
        for pin in _pins_in(each):
            if pin.tool not in folder.project.pins_read:
                unread.setdefault(pin.file, []).append(f"{pin.tool} {pin.text}")
        for file, tools in unread.items():
            what = f"{file} asks for {name_list(tools, 20)}, which init does not follow"
            folder.project.notes.append(f"{what}; add what the tests need to sandbox.packages or sandbox.setup.")


def _pins_in(folder: Folder) -> Iterator[Pin]:
    for name, tool, text in _entries(folder):
        tool = tool.lower().removeprefix("core:")
        if text:
            yield Pin(folder.path(name), _ALIASES.get(tool, tool), text.lower().removeprefix("prefix:"))


def _entries(folder: Folder) -> Iterator[tuple[str, str, str]]:
    """Yields each file, tool and version in one folder, the most binding first."""
    yield from ((name, tool, words[0]) for name, tool in _OWN_FILES.items() for words in folder.rows(name)[:1])
    if name := folder.first("rust-toolchain", "rust-toolchain.toml"):
        if name.endswith(".toml") or "[" in folder.text(name):
            yield name, "rust", string(folder.toml(name), "toolchain", "channel")
        else:
            yield from ((name, "rust", words[0]) for words in folder.rows(name)[:1])
    yield "global.json", "dotnet", string(folder.json("global.json", comments=True), "sdk", "version")
    volta = table(folder.json("package.json"), "volta")
    yield from (("package.json", tool, string(volta, tool)) for tool in volta if tool != "extends")
    for name in _MISE_FILES:
        yield from ((name, tool, _mise_version(value)) for tool, value in table(folder.toml(name), "tools").items())
    yield from ((".tool-versions", words[0], words[1]) for words in folder.rows(".tool-versions") if words[1:])
    for words in folder.rows(".sdkmanrc"):
        tool, _, version = "".join(words).partition("=")
        yield ".sdkmanrc", tool, version


def _mise_version(value: Any) -> str:
    """Reads a version that may be the first of a list, or a table's `version`."""
    value = value[0] if isinstance(value, list) and value else value
    value = value.get("version") if isinstance(value, dict) else value
    return str(value).strip() if isinstance(value, str | int | float) else ""
