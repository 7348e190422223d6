"""The rules that "always" answers added. They are kept outside the repo, where no agent or pull request reaches."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agent_box.policies.decision import Rule
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.rules import parse_rule
from agent_box.runner.config.state import read_state, state_file, update_state
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source


def saved_path(home: Home, source: Source) -> Path:
    """Returns the file that holds a repo's saved rules."""
    return state_file(home, "rules", source.folder, ".yaml")


def saved_layer(home: Home, source: Source) -> Layer | None:
    """Reads a repo's saved rules as a layer, or returns None if it has none."""
    path = saved_path(home, source)
    data = read_state(path)
    return Layer("saved", str(path), rules=_parse(data, path)) if data else None


def save_rules(home: Home, source: Source, rules: Sequence[str]) -> Path:
    """Adds allow rules, and returns the file that holds them."""
    path = saved_path(home, source)
    new = [parse_rule(text, "allow", str(path)).text for text in rules]

    def add(data: bytes) -> bytes:
        old = [rule.text for rule in _parse(data, path)]
        added = [text for text in dict.fromkeys(new) if text not in old]
        # Appending keeps the user's comments, if the file still ends with its list.
        appended = data.removesuffix(b"\n") + b"\n" + _items(added)
        with suppress(PolicyError):
            if data and [rule.text for rule in _parse(appended, path)] == old + added:
                return appended
        head = f'# What you answered "always" to in {str(source.folder)!a}. Delete a line to be asked again.\n'
        return f"{head}version: 1\nallow:\n".encode() + _items(old + added)

    update_state(home, path, add)
    return path


def _items(rules: Sequence[str]) -> bytes:
    import yaml

    lines = (yaml.safe_dump(text, default_style='"', allow_unicode=True, width=1 << 30) for text in rules)
    return "".join(f"  - {line}" for line in lines).encode()


def _parse(data: bytes, path: Path) -> tuple[Rule, ...]:
    from agent_box.policies.documents import read_document, validate
    from agent_box.policies.reading import read_rules
    from agent_box.runner.config.schemas import SavedFile

    document = read_document(data, str(path))
    return read_rules(document, "allow", validate(document, SavedFile).allow)
