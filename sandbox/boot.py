"""How the guest's code gets into a container: over the channel, so that image and runner never disagree."""

import json
from importlib import resources

from agent_box.sandbox.engine import HOME, OUTPUTS, WORKSPACE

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
    def get_source(self, name):
        return code[name]
    def exec_module(self, module):
        exec(compile(code[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader())
import guest.main
guest.main.main(sys.stdin.buffer)
"""

# Runs the image's first fit Python. It passes over the volumes under any of their names, since a command could have put
# one there. Trying one costs as much as starting it, so an only Python 3 is not tried: the loader judges it.
_LAUNCHER = rf"""
is_off_volumes() {{
  local above=$1
  [[ $above = /* && -d $above && -x $above ]] || return
  until [[ $above -ef / ]]; do
    [[ ! -d $above || $above -ef {WORKSPACE} || $above -ef {HOME} || $above -ef {OUTPUTS} ]] && return 1
    above+=/..
  done
}}
IFS=:
folders=()
for folder in $PATH /usr/local/bin /usr/bin /opt/*/bin "${{UV_PYTHON_INSTALL_DIR:-/opt/python}}"/*/bin; do
  case $folder/ in {WORKSPACE}/* | {HOME}/* | {OUTPUTS}/*) continue ;; esac
  for known in "${{folders[@]}}"; do [[ $folder -ef $known ]] && continue 2; done
  is_off_volumes "$folder" && folders+=("$folder")
done
found=()
for name in python3 'python3.[1-9][0-9]' 'python3.[89]' python; do
  for folder in "${{folders[@]}}"; do
    for each in "$folder"/$name; do
      [[ -f $each && -x $each ]] || continue
      for known in "${{found[@]}}"; do [[ $each -ef $known ]] && continue 2; done
      found+=("$each")
    done
  done
done
[[ ${{#found[@]}} = 1 && $found != */python ]] && exec "$found" "$@"
for each in "${{found[@]}}"; do
  "$each" -I -S -c 'import ctypes, hashlib, json, sys; sys.exit(sys.version_info < (3, 8))' </dev/null &>/dev/null &&
    exec "$each" "$@"
done
echo {UNFIT} >&2
exit 1
"""

# With -p, bash reads no BASH_ENV. Python is isolated and without `site`, so that no file in the workspace or the home
# folder can stand in for ours.
PYTHON = ("bash", "-p", "-c", _LAUNCHER, "bash", "-I", "-S")
COMMAND = (*PYTHON, "-X", "utf8", "-c", _LOADER)


def guest_code() -> bytes:
    """Returns the source of the guest's modules as JSON, which is the first line that the host sends."""
    modules = {
        f"guest.{file.name.removesuffix('.py')}".removesuffix(".__init__"): file.read_text("utf-8")
        for file in resources.files("agent_box.sandbox.guest").iterdir()
        if file.name.endswith(".py")
    }
    return json.dumps(modules).encode() + b"\n"
