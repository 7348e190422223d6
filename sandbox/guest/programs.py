"""The image's programs, and the guest's own."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
import threading
from typing import Any, Iterator, Sequence

_LINKS = "/tmp/.agent-box-bin"
_RUN_LAST_MODULE = """
import json, sys
for name, source in json.load(sys.stdin).items():
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
sys.exit(module.main(sys.argv[1:]))
"""


def which(name: str) -> str:
    """Returns the path of a program on the image's PATH; empty if there is none."""
    folders = [folder for folder in os.get_exec_path() if folder.startswith("/")]
    return next((f"{folder}/{name}" for folder in folders if os.access(f"{folder}/{name}", os.X_OK)), "")


def offer_python(env: dict[str, str]) -> None:
    """Names the guest's Python in the commands' variables, and makes it their `python3` if they have none."""
    env["AGENT_BOX_PYTHON"] = sys.executable
    if not which("python3"):
        with contextlib.suppress(OSError):  # an image need not have a /tmp
            os.mkdir(_LINKS)
            os.symlink(sys.executable, f"{_LINKS}/python3")
            env["PATH"] += f":{_LINKS}"


@contextlib.contextmanager
def own_program(module: str, imports: Sequence[str]) -> Iterator[tuple[list[str], int]]:
    """Yields the command that runs a module's `main`, and the standard input that it needs, which brings its code.

    `imports` are the guest's modules that it uses, each after those that it imports itself.
    """
    names = [f"{__package__}.{name}" for name in (*imports, module)]
    specs: list[Any] = [importlib.util.find_spec(name) for name in names]
    code = json.dumps({spec.name: spec.loader.get_source(spec.name) for spec in specs}).encode()
    source, sink = os.pipe()

    def feed() -> None:
        with contextlib.suppress(BrokenPipeError), open(sink, "wb") as pipe:
            pipe.write(code)

    try:
        threading.Thread(target=feed, daemon=True).start()
        yield [sys.executable, "-I", "-S", "-X", "utf8", "-c", _RUN_LAST_MODULE], source
    finally:
        os.close(source)
