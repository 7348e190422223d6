"""Defaults that depend on the model's name."""

import re
from typing import Literal

from agent_box.runner.model.types import ModelInfo

MODEST_CAP = 16_000


def claude_version(name: str) -> tuple[int, int] | None:
    """Reads the version from a name such as claude-3-5-haiku, claude-opus-4-20250514 or claude-sonnet-4.6."""
    found = re.search(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)", name.lower())
    return (int(found[1]), int(found[2] or 0)) if found else None


def thinking_style(name: str) -> Literal["adaptive", "enabled"] | None:
    """Returns how a Claude model is asked to think. None for a name that doesn't tell."""
    version = claude_version(name)
    if version is None:
        return None
    return "adaptive" if version >= (4, 6) else "enabled"


def gpt_version(name: str) -> tuple[int, int] | None:
    """Reads the version from a name such as gpt-5-mini or openai/gpt-5.4."""
    found = re.match(r"(?:openai[/.])?gpt-(\d)(?:\.(\d{1,2}))?(?!\d)", name.lower())
    return (int(found[1]), int(found[2] or 0)) if found else None


def gpt_reasons(name: str) -> bool | None:
    """Says whether an OpenAI model is a reasoning model. None for a name that doesn't tell."""
    if found := re.match(r"gpt-(\d{1,2})", name.lower()):
        return 5 <= int(found[1]) < 35 and "chat" not in name  # Azure spells 3.5 as 35
    return True if re.match(r"o\d|codex", name.lower()) else None


def reply_share(window: int) -> int:
    """Returns the most of a window that a default cap leaves to the reply."""
    return max(1, window // 4)


def output_cap(dialect: str, name: str, window: int) -> int | None:
    """Returns the default cap on a reply's tokens, or None for no cap.

    Only Messages needs a cap. Elsewhere the server knows the model's best, unless the window is small.
    """
    if dialect != "messages" and window >= ModelInfo.context_window:
        return None
    return min(_longest_reply(name), reply_share(window))


def _longest_reply(name: str) -> int:
    version = claude_version(name)
    if version is None:
        return MODEST_CAP
    steps = (((4, 6), 64_000), ((3, 7), 32_000), ((3, 5), 8192))
    return next((cap for since, cap in steps if version >= since), 4096)
