"""Turns the blocks of an editor's prompt into a message with attachments."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from acp import schema

from agent_box.runner.agent.prompt.attachments import MAX_ATTACHMENTS, Attachable, as_attachment
from agent_box.runner.api.session import Session
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import shorten

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


@dataclass
class Message:
    """What the user sent."""

    text: str = ""
    typed: str = ""  # the text without what stands for links and attachments
    attachments: list[Attachable] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # on what the agent does not get


@dataclass(frozen=True)
class _Reference:
    """What a URI names."""

    name: str  # for the model: a path in the workspace, or else the URI
    hidden: bool = False
    outside: bool = False  # whether it is a file of the host's that the sandbox lacks


def read_message(blocks: Sequence[Block], session: Session) -> Message:
    """Reads a prompt. No link is followed. Raises `UsageError` for a block that can't be used."""
    message = Message()
    after_mention = False
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words = block.text.encode(errors="replace").decode()
            needs_gap = after_mention and words[:1].isalnum()
            message.text += f" {words}" if needs_gap else words
            message.typed += f" {words}"
            after_mention = False
        elif mention := _take(block, message, session):
            needs_gap = bool(message.text[-1:].strip())
            message.text += f" {mention}" if needs_gap else mention
            after_mention = True
        if len(message.attachments) > MAX_ATTACHMENTS:
            raise UsageError(f"A message takes at most {MAX_ATTACHMENTS} attachments; let the agent read the rest.")
    message.text = message.text.strip()
    if not message.text:
        raise UsageError(" ".join([*message.notices, "The message is empty; give some text."]))
    return message


def _take(block: Block, message: Message, session: Session) -> str:
    """Adds a block's content to the attachments, and returns the words that stand for it in the text."""
    match block:
        case schema.ResourceContentBlock():
            reference = _refer(block.uri, session)
            if reference.hidden or reference.outside:
                message.notices.append(f"The agent gets only the name of {reference.name}: it is not in the sandbox.")
            return reference.name
        case schema.ImageContentBlock():
            reference = _refer(block.uri or "", session)
            content: str | bytes = _decoded(block.data, "A picture")
        case schema.EmbeddedResourceContentBlock(resource=resource):
            reference = _refer(resource.uri, session)
            is_text = isinstance(resource, schema.TextResourceContents)
            content = resource.text if is_text else _decoded(resource.blob, reference.name)
        case _:
            raise UsageError("The agent takes no audio; type the message.")
    if reference.hidden:
        message.notices.append(f"Not attached: {reference.name} is hidden from the agent, by a rule or as a secret.")
        return reference.name
    name = reference.name or f"picture-{len(message.attachments) + 1}"
    data = content.encode(errors="replace") if isinstance(content, str) else content
    message.attachments.append(as_attachment(name, data))
    return name


def _refer(uri: str, session: Session) -> _Reference:
    try:
        parts = urlsplit(uri)
    except ValueError:
        raise UsageError(f"{on_one_line(shorten(uri, 200))} is no URI; attach it again.") from None
    path = unquote(parts.path)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost") or not path.isprintable():
        return _Reference(on_one_line(shorten(uri, 2000)))
    lines = on_one_line(f"#{parts.fragment}") if parts.fragment else ""  # of a selection
    inside = os.path.relpath(os.path.realpath(path), session.repo)
    if inside.partition("/")[0] == "..":
        return _Reference(path + lines, outside=True)
    return _Reference(on_one_line(inside) + lines, hidden=session.hides(inside))


def _decoded(data: str, name: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise UsageError(f"{name} is not valid base64; attach it again.") from None
