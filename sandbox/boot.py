"""How the guest's code gets into a container: over the channel, so that image and runner never disagree."""

import json
from importlib import resources

UNFIT = "agent-box: unfit Python"

# Valid in any Python 3, so that an old or stripped one can say so.
_LOADER = f"""
import sys
try:
    assert sys.version_info >= (3, 8)
    import ctypes, hashlib, json
except (AssertionError, ImportError):
    sys.exit({UNFIT!r})
code = json.loads(sys.stdin.buffer.readline())
class Loader:
    def find_spec(self, name, *_):
        return type(sys.__spec__)(name, self, is_package=name == "guest") if name in code else None
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(compile(code[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader())
import guest.main
guest.main.main(sys.stdin.buffer)
"""

# Isolated and without `site`, so that no file in the workspace or home folder can stand in for the guest's.
COMMAND = ("python3", "-I", "-S", "-X", "utf8", "-c", _LOADER)


def guest_code() -> bytes:
    """Returns the source of the guest's modules as JSON, which is the first line that the host sends."""
    modules = {
        f"guest.{file.name.removesuffix('.py')}".removesuffix(".__init__"): file.read_text("utf-8")
        for file in resources.files("agent_box.sandbox.guest").iterdir()
        if file.name.endswith(".py")
    }
    return json.dumps(modules).encode() + b"\n"
