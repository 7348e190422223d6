"""A server's result as text and pictures for the model."""

import base64
import contextlib
import json

import mcp_types as types
from pydantic_core import from_json

from agent_box.runner.model.pictures import MEDIA_TYPES
from agent_box.runner.tools.definition import Outcome
from agent_box.runner.util.masking import Masker


def outcome_of(result: types.CallToolResult, cap: int, masker: Masker) -> Outcome:
    """Turns a server's result into a tool's outcome, masked and then cut to `cap` bytes with a note."""
    found = [_picture(part) for part in result.content]
    pictures = tuple((f"picture {number}", data) for number, data in enumerate(filter(None, found), 1))
    parts = [_text(part) for part, picture in zip(result.content, found, strict=True) if not picture]
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    if result.is_error:
        parts.insert(0, "The tool reported an error:")
    data = masker("\n".join(parts)).encode(errors="replace")
    notes = (f"the result was cut at the limit of {cap:,} bytes",) if len(data) > cap else ()
    return Outcome(data[:cap].decode(errors="ignore"), notes, is_error=result.is_error, pictures=pictures)


def _picture(part: types.ContentBlock) -> bytes | None:
    match part:
        case (
            types.ImageContent(mime_type=media_type, data=encoded)
            | types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=media_type, blob=encoded))
        ) if media_type in MEDIA_TYPES.values():
            with contextlib.suppress(ValueError):
                return base64.b64decode(encoded)
    return None


def _text(part: types.ContentBlock) -> str:
    match part:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ImageContent() | types.AudioContent():
            return _placeholder(part.type, part.mime_type, part.data)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _placeholder(f"resource {blob.uri}", blob.mime_type, blob.blob)
        case types.ResourceLink():
            return f"[a link to the resource {part.name}: {part.uri}]"
    return f"[{part.type}, not shown]"


def _placeholder(what: str, mime_type: str | None, encoded: str) -> str:
    return f"[{what} ({mime_type or 'binary'}, {len(encoded.rstrip('=')) * 3 // 4:,} bytes), not shown]"


def _repeats(structured: object, texts: list[str]) -> bool:
    """Whether the structured content only repeats the texts.

    Most servers send the same value both ways, and SDKs put one that is no object under `result`.
    """
    values = [_value(text) for text in texts]
    forms = (texts, values, *texts, *values)
    return structured in values or any(structured == {"result": form} for form in forms)


def _value(text: str) -> object:
    try:
        return from_json(text)
    except ValueError:
        return text
