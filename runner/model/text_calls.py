"""Finds tool calls that a model wrote as text, as happens when its server has no parser for them."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agent_box.runner.model.markdown import in_code
from agent_box.runner.model.types import ToolSpec
from agent_box.runner.model.values import as_dict, as_text, parse

SERVER_FIX = (
    "turn on the server's parser for tool calls (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice and "
    "--tool-call-parser), or use another model"
)

_NAME = r"[\w.-]{1,64}"
_BAR = "[|\uff5c]"  # DeepSeek's is the wide one
# A model's own token for a call, with the start of one after it.
_MARKER = re.compile(
    rf"<(?:\w+:)?(?:tool_call|tool_calls|function_call|function_calls|tool_use|tools)>(?=\s*(?:[{{\[<]|{_NAME}\s*[<{{(]))"
    rf"|<function={_NAME}>|<invoke name=|\[(?:TOOL_CALLS|TOOL_REQUEST)\](?=\s*(?:[{{\[]|{_NAME}[\[{{]))"
    rf"|<{_BAR}(?:python_tag|tool.calls?(?:.section)?(?:.begin|.start)?)(?:{_BAR})?>(?=\s*[\w{{\[<])"
    rf"|(?:<\|channel\|>)?commentary to=functions\."
)
_WRAPPING = re.compile(
    rf"</?(?:\w+:)?(?:tool_calls?|function_calls?|function|tool_use|tools)>|<{_BAR}[^<>]{{1,40}}>|\[/?\w*TOOL_\w+\]"
)
_TAGGED_CALL = re.compile(rf'<function=({_NAME})>|<invoke name="({_NAME})">|<tool_call>\s*({_NAME})\s*(?=<arg_key>)')
_TAGGED_END = re.compile("</function>|</invoke>|</tool_call>")
_TAGGED_ARGUMENT = re.compile(
    rf'<parameter(?:=| name=")({_NAME})"?>\n?|<arg_key>({_NAME})</arg_key>\s*<arg_value>',
)
_TAGGED_ARGUMENT_END = re.compile(r"\n?</parameter>|</arg_value>")
# A name, and then its arguments as JSON: Mistral's, Llama's, DeepSeek's, Kimi's and gpt-oss's.
_NAMED_CALL = re.compile(
    rf"(?:\[TOOL_CALLS\]|<function=|functions\.|<{_BAR}tool.(?:call.begin|sep){_BAR}>(?!functions\.))\s*({_NAME})"
    rf"(?::\d+|>|\[ARGS\]|\s|json|```|<{_BAR}[^<>]{{1,40}}>){{0,8}}(?=\{{)"
)
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_CALL_KEYS = {"name", "tool", "function", "type", "id", *_ARGUMENT_KEYS}
_MAX_TRIES = 200  # of places where JSON may start, each of which may be read to the end


@dataclass(frozen=True)
class TextCalls:
    """What looks like calls in a reply's text.

    They are `meant` if they have a model's own marker or are the whole reply, and `doubtful` if they end it.
    Elsewhere they are probably `quoted`.
    """

    certainty: Literal["meant", "doubtful", "quoted"]
    calls: tuple[tuple[str, str], ...] = ()  # each a name and its arguments as JSON; none if they can't be read
    words: str = ""  # what comes before them


@dataclass(frozen=True)
class _Found:
    """One or more calls, and where they stand."""

    start: int
    end: int
    calls: list[tuple[str, dict[str, Any]]]


def find_text_calls(text: str, tools: Sequence[ToolSpec]) -> TextCalls | None:
    """Returns the calls that a reply holds as text, if it seems to hold any."""
    schemas = {tool.name: tool.parameters for tool in tools}
    marker = next((found for found in _MARKER.finditer(text) if not in_code(text, found.start())), None)
    if marker:
        return _marked(text, marker.start(), schemas)
    found = list(_in_json(text)) or list(_in_tags(text, schemas))
    if not found:
        return _unreadable(text, schemas)
    whole = _only_wrapping(_without(text, found))
    if not all(name in schemas for each in found for name, _ in each.calls):
        return TextCalls("quoted") if whole else None
    if whole:
        return TextCalls("meant", _calls(found))
    return TextCalls("doubtful" if _only_wrapping(text[found[-1].end :]) else "quoted")


def _marked(text: str, start: int, schemas: dict[str, dict[str, Any]]) -> TextCalls | None:
    rest = text[start:]
    readings = (list(each) for each in (_in_tags(rest, schemas), _named(rest), _in_json(rest)))
    found = min(filter(None, readings), key=lambda each: each[0].start, default=[])
    if not found and rest.startswith("<tools>"):  # too common a tag to count by itself
        return None
    # If one call of several can't be read, none runs: the later ones may depend on it.
    unread = re.search(r'\{\s*"|<function=|<invoke |<arg_key>', _without(rest, found))
    return TextCalls("meant", () if unread else _calls(found), text[:start].strip())


def _unreadable(text: str, schemas: dict[str, dict[str, Any]]) -> TextCalls | None:
    """Recognises a reply that starts as a call to one of the tools: in broken JSON, or as Python would write it."""
    as_json = rf"""\{{\s*["']name["']\s*:\s*["']({_NAME})["']\s*,\s*["'](?:arguments|parameters)["']"""
    found = re.match(rf"\s*(?:```\w*\s*)?\[?\s*(?:{as_json}|({_NAME})\(\s*\w+\s*=)", text)
    if not found or (found[1] or found[2]) not in schemas:
        return None
    return TextCalls("meant" if found[1] else "doubtful")


def _in_json(text: str) -> Iterator[_Found]:
    end = 0
    for _ in range(_MAX_TRIES):
        if not (opening := _JSON_START.search(text, end)):
            return
        value, end = _decode(text, opening.start())
        entries = as_dict(value).get("tool_calls", value)
        calls = [_as_call(each) for each in (entries if isinstance(entries, list) else [entries])]
        if calls and all(calls):
            yield _Found(opening.start(), end, [call for call in calls if call])


def _as_call(value: object) -> tuple[str, dict[str, Any]] | None:
    fields = as_dict(as_dict(value).get("function")) or as_dict(value)
    name = as_text(fields.get("name") or fields.get("tool") or fields.get("function"))
    given = next((fields[key] for key in _ARGUMENT_KEYS if key in fields), None)
    arguments = parse(given) if isinstance(given, str) else given
    return (name, arguments) if name and isinstance(arguments, dict) and fields.keys() <= _CALL_KEYS else None


def _named(text: str) -> Iterator[_Found]:
    end = 0
    for _ in range(_MAX_TRIES):
        if not (opening := _NAMED_CALL.search(text, end)):
            return
        value, end = _decode(text, opening.end())
        if isinstance(value, dict):
            yield _Found(opening.start(), end, [(opening[1], value)])


def _in_tags(text: str, schemas: dict[str, dict[str, Any]]) -> Iterator[_Found]:
    """Reads calls that have a tag for each argument: Qwen's, GLM's and MiniMax's."""
    place = 0
    while opening := _TAGGED_CALL.search(text, place):
        name = "".join(opening.groups(""))
        properties = as_dict(schemas.get(name, {}).get("properties"))
        arguments: dict[str, Any] = {}
        place = _past_space(text, opening.end())
        while argument := _TAGGED_ARGUMENT.match(text, place):
            if not (closing := _TAGGED_ARGUMENT_END.search(text, argument.end())):
                return
            key = "".join(argument.groups(""))
            arguments[key] = _typed(text[argument.end() : closing.start()], as_dict(properties.get(key)))
            place = _past_space(text, closing.end())
        if ending := _TAGGED_END.match(text, place):
            place = ending.end()
            yield _Found(opening.start(), place, [(name, arguments)])


def _typed(value: str, schema: dict[str, Any]) -> object:
    """Returns a tag's text as the type that the tool wants."""
    kinds = json.dumps([schema.get("type"), schema.get("anyOf")])
    parsed = None if '"string"' in kinds else parse(value.lower() if value in ("True", "False") else value)
    return value if parsed is None else parsed


def _decode(text: str, start: int) -> tuple[object, int]:
    """Returns the JSON value at `start` and its end, or None and the next place."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.JSONDecoder(strict=False).raw_decode(text, start)  # models leave line breaks unescaped
    return None, start + 1


def _past_space(text: str, place: int) -> int:
    while text[place : place + 1].isspace():
        place += 1
    return place


def _calls(found: Sequence[_Found]) -> tuple[tuple[str, str], ...]:
    calls = (call for each in found for call in each.calls)
    return tuple((name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls)


def _without(text: str, found: Sequence[_Found]) -> str:
    starts = [0, *(each.end for each in found)]
    ends = [*(each.start for each in found), len(text)]
    return "\n".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def _only_wrapping(text: str) -> bool:
    return not re.sub(r"```\w*|[\s,;\[\]]", "", _WRAPPING.sub("", text))
