"""Reads and sets single keys of the user's config. Everything else in the file stays as it was written."""

import json
import os
import re
from typing import Any

import yaml

from agent_box.policies.documents import read_document, validate
from agent_box.policies.errors import PolicyError
from agent_box.policies.spelling import quoted
from agent_box.runner.config.schemas import UserFile
from agent_box.runner.config.user import config_path
from agent_box.runner.model.registry import parse_model
from agent_box.runner.util.errors import OptionError, UsageError

_MODEL_KEYS = ("model", "summary_model")


def get_value(key: str) -> Any:
    """Returns what the config has at a key such as `sandbox.memory`; None if it has nothing there."""
    value: Any = _data(_text())
    for part in _parts(key):
        value = value.get(_spelling(value, part)) if isinstance(value, dict) else None
    return value


def set_value(key: str, written: str) -> None:
    """Sets a key to text, a number, or a list in brackets. Raises, and changes nothing, unless the result is valid."""
    path = config_path()
    parts = _parts(key)
    is_plain = re.fullmatch(r"[\w/][\w./:@+-]*(?<!:)", written)
    value = written if is_plain or written.startswith(("[", "{")) else json.dumps(written, ensure_ascii=False)
    old = _text()
    _data(old)  # raises for a broken file, with its line
    wanted = read_document(value.encode(errors="replace"), "the value").data
    new = _with_value(old, parts, value)
    document = read_document(new.encode(errors="replace"), str(path))
    config = validate(document, UserFile).config()
    found = document.data
    for part in parts:
        found = found.get(_spelling(found, part))
    if found != wanted:
        raise UsageError(f"{key} can't be set in {path} as that is laid out; edit the file yourself.")
    if key.lower() in _MODEL_KEYS and written:
        try:
            parse_model(written, config.models.all_providers())
        except OptionError as error:
            raise error.naming(key) from None
    real = path.resolve()  # it may be a link into a repo of dotfiles
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{real.name}.{os.getpid()}")
    draft.touch(mode=real.stat().st_mode & 0o777 if real.exists() else 0o600)
    draft.write_bytes(new.encode(errors="replace"))
    draft.replace(real)


def _text() -> str:
    path = config_path()
    try:
        return path.read_bytes().decode("utf-8-sig") if os.path.lexists(path) else ""
    except UnicodeDecodeError:
        raise PolicyError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def _data(text: str) -> dict[str, Any]:
    document = read_document(text.encode(), str(config_path()))
    if not isinstance(document.data, dict | None):
        raise document.error((), "this holds no keys; write lines such as `model: PROVIDER/NAME`.")
    return document.data or {}


def _parts(key: str) -> list[str]:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
        raise UsageError(f"{quoted(key)} is no key; write one such as model or sandbox.memory.")
    return key.split(".")


def _spelling(keys: Any, wanted: str) -> str:
    """Returns a key as the file spells it. Only a first capital is overlooked, since variables differ by case."""
    return next((key for key in keys if key == wanted or (key.istitle() and key.lower() == wanted.lower())), wanted)


def _with_value(text: str, parts: list[str], value: str) -> str:
    """Replaces the value at `parts`, or adds it to the deepest mapping on the way there."""
    end = "\r\n" if "\r\n" in text else "\n"
    node = yaml.compose(text, yaml.SafeLoader)
    rest = parts
    indent = ""  # of the last key that was found
    in_braces = bool(getattr(node, "flow_style", False))
    while rest and isinstance(node, yaml.MappingNode):
        inner = {name.value: (name, each) for name, each in node.value}
        if (name := _spelling(inner, rest[0])) not in inner:
            break
        key, node = inner[name]
        rest = rest[1:]
        indent = " " * key.start_mark.column
        in_braces = in_braces or (isinstance(node, yaml.MappingNode) and bool(node.flow_style))
    if node is None or (rest == parts and not in_braces):
        ended = text if not text or text.endswith("\n") else text + end
        return f"{ended}{_block(rest, value, end)}{end}"
    start = node.start_mark.index
    if rest and isinstance(node, yaml.MappingNode) and in_braces:
        comma = ", " if node.value else ""
        return f"{text[: start + 1]}{rest[0]}: {_braced(rest[1:], value)}{comma}{text[start + 1 :]}"
    if rest and isinstance(node, yaml.MappingNode):
        new_line = end + " " * node.start_mark.column
        return f"{text[:start]}{_block(rest, value, new_line)}{new_line}{text[start:]}"
    stop = start + len(text[start : _last_leaf(node).end_mark.index].rstrip())
    before = text[:start].rstrip() if text[:start].rstrip().endswith(":") else text[:start] + " "
    if rest and not in_braces:
        new_line = f"{end}{indent}  "
        return f"{before}{new_line}{_block(rest, value, new_line)}{text[stop:]}"
    return f"{before} {_braced(rest, value)}{text[stop:]}"


def _block(keys: list[str], value: str, new_line: str) -> str:
    """Writes nested keys a line each. `new_line` is a line end and the first key's indentation."""
    openings = (f"{key}:{new_line}{'  ' * depth}" for depth, key in enumerate(keys[:-1], 1))
    return f"{''.join(openings)}{keys[-1]}: {value}"


def _braced(keys: list[str], value: str) -> str:
    for key in reversed(keys):
        value = f"{{{key}: {value}}}"
    return value


def _last_leaf(node: Any) -> Any:
    """Returns the node at which another's text ends. A block's own end lies past the comments that follow it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return node
