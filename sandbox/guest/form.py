"""Keeps a file's form when its text changes: its line ends, its byte order mark and its encoding."""

from __future__ import annotations

import codecs
import collections
import re

from .streams import Refused

_ENDED_LINE = re.compile(rb"(?m)^(.*?)(\r?\n)")


def is_utf8(content: bytes) -> bool:
    """Whether content is UTF-8 text. NUL bytes are taken for a sign that it is not, since UTF-16 is full of them."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in content[:8000]


def require_same_encoding(before: bytes, added: bytes) -> bool:
    """Refuses to put anything but ASCII in a file that is not UTF-8. Returns whether the file is UTF-8."""
    utf8 = is_utf8(before)
    if not utf8 and not added.isascii():
        raise Refused(
            "The file is not UTF-8 and the new text is not ASCII, so nothing was changed: that would garble the file. "
            "Use edit with ASCII only, or a command that writes the file's own encoding, such as iconv. "
            "If it is meant to become UTF-8, convert it first."
        )
    return utf8


def in_form_of(before: bytes, content: bytes) -> tuple[bytes, dict[str, bool]]:
    """Gives a file's new content the line ends and byte order mark of its old. Also says what it found and did."""
    utf8 = require_same_encoding(before, content)
    marked = content
    if content and before.startswith(codecs.BOM_UTF8) and not content.startswith(codecs.BOM_UTF8):
        marked = codecs.BOM_UTF8 + content
    after = _with_line_ends_of(before, marked)
    return after, {"was_utf8": utf8, "kept_bom": marked != content, "kept_crlf": after != marked}


def _with_line_ends_of(before: bytes, content: bytes) -> bytes:
    """Ends each line as it ended before, and a new one as most did. A CRLF that is spelt out stays."""
    crlf = before.count(b"\r\n")
    if not crlf:
        ends_in_cr = b"\r" in before and b"\n" not in before and b"\r" not in content and is_utf8(before)
        return content.replace(b"\n", b"\r") if ends_in_cr else content
    usual = b"\r\n" if 2 * crlf >= before.count(b"\n") else b"\n"
    ends: dict[bytes, list[bytes]] = collections.defaultdict(list)
    for text, end in reversed(_ENDED_LINE.findall(before)):
        ends[text].append(end)

    def ended(line: re.Match[bytes]) -> bytes:
        former = ends.get(line[1])
        end = former.pop() if former else usual
        return line[1] + end if line[2] == b"\n" else line[0]

    return _ENDED_LINE.sub(ended, content)
