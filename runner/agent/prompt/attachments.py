"""Pictures and text files that go with a user's message."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.log import events as ev
from agent_box.runner.log.history import MAX_IMAGES
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.pictures import ENDINGS, MAX_FILE_BYTES, BadPicture, Picture, fit_picture
from agent_box.runner.util.errors import UsageError
from agent_box.sandbox.guest.reading import PICTURE

MAX_TEXT_BYTES = 1 << 20
MAX_ATTACHMENTS = MAX_IMAGES // 2
_MENTION = re.compile(r"""(?<!\S)@(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))""")


@dataclass(frozen=True)
class Attachment:
    """A file that was read and checked."""

    name: str
    content: Picture | str


Attachable = Path | str | Attachment  # a file of the host's, or content that the caller has already


def read_attachments(paths: Sequence[Attachable]) -> list[Attachment]:
    """Reads files of the host. Raises `UsageError` for one that can't be used."""
    if len(paths) > MAX_ATTACHMENTS:
        raise UsageError(f"A message takes at most {MAX_ATTACHMENTS} attachments; let the agent read the rest.")
    return [each if isinstance(each, Attachment) else _read(Path(each)) for each in paths]


def as_attachment(name: str, data: bytes) -> Attachment:
    """Checks a file's content. Raises `UsageError` unless it is a picture, or text that is short enough."""
    try:
        if PICTURE.match(data) or name.lower().endswith(ENDINGS):
            return Attachment(name, fit_picture(data))
        if len(data) > MAX_TEXT_BYTES:
            raise UsageError(f"{name} is over {MAX_TEXT_BYTES >> 20} MiB; put it in the repo, for the agent to read.")
        if b"\0" not in data:
            return Attachment(name, data.decode("utf-8-sig").replace("\r\n", "\n"))
    except BadPicture as problem:
        raise UsageError(f"{name} {problem}.") from None
    except UnicodeDecodeError:
        pass
    raise UsageError(f"{name} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP picture; convert it.")


def mentioned_pictures(prompt: str) -> list[str]:
    """Returns the paths after each `@` that are named like a picture."""
    written = ("".join(parts).replace("\\ ", " ").rstrip(".,;:!?)") for parts in _MENTION.findall(prompt))
    return list(dict.fromkeys(path for path in written if path.lower().endswith(ENDINGS)))


def add_prompt(log: SessionLog, prompt: str, attachments: Sequence[Attachment], *, steered: bool = False) -> None:
    """Logs a user's message with its attachments, and with the workspace's pictures that it mentions."""
    parts = [prompt]
    images = []
    for each in (*attachments, *_in_workspace(log, prompt, attachments)):
        if isinstance(each.content, str):
            parts.append(f"Attached, {each.name}:\n{fenced(each.content)}")
        else:
            parts.append(f"[{each.name} is attached: {each.content.summary}]")
            images.append(ev.Image(each.content.media_type, log.store.put(each.content.data)))
    log.emit(ev.MessageAdded("\n\n".join(filter(None, parts)), "user", images=tuple(images), steered=steered))


def _in_workspace(log: SessionLog, prompt: str, given: Sequence[Attachment]) -> Iterator[Attachment]:
    """Takes pictures from the checkpoint alone, since a prompt may be a stranger's text."""
    paths = [path.removeprefix("./") for path in mentioned_pictures(prompt)]
    names = {each.name for each in given}
    for number, path in enumerate(path for path in paths if path in log.trees.current or Path(path).name not in names):
        try:
            if path not in log.trees.current:
                raise BadPicture("is not among the sandbox's files; pass it with --attach")
            if number >= MAX_ATTACHMENTS:
                raise BadPicture(f"is past the first {MAX_ATTACHMENTS} pictures; the agent can read it")
            yield Attachment(path, fit_picture(log.store.get(log.trees.current[path].digest)))
        except BadPicture as problem:
            log.emit(ev.Notice(f"Not attached: {path} {problem}."))


def _read(path: Path) -> Attachment:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} can't be attached ({error.strerror}); check the path.") from None
    return replace(as_attachment(str(path), data), name=path.name)
