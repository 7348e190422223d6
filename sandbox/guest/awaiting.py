"""A program that ends once a file has gained text that matches a pattern. Nothing could interrupt a thread at that."""

from __future__ import annotations

import re
import time
from typing import Sequence

_POLL_SECONDS = 0.02
_CHUNK = 1 << 20
_OVERLAP = 4096  # of earlier output, in which a match may begin
_UNSEEN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\r(?=\n)")


def main(arguments: Sequence[str]) -> int:
    """Follows the file from an offset, until the pattern matches."""
    path, offset, written = arguments
    pattern = re.compile(written, re.MULTILINE)
    recent = b""
    with open(path, "rb", buffering=0) as file:
        file.seek(int(offset))
        while True:
            data = file.read(_CHUNK)
            if not data:
                time.sleep(_POLL_SECONDS)
                continue
            recent = recent[-_OVERLAP:] + data
            if pattern.search(_UNSEEN.sub("", recent.decode(errors="replace"))):
                return 0
