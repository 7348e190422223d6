"""Go modules."""

import re

from agent_box.runner.config.toolchain.folder import Folder
from agent_box.runner.config.toolchain.toolchain import Toolchain

_FIRST_STRICT = 21  # before 1.21, the `go` line did not say which release a module needs


def detect(folder: Folder) -> Toolchain | None:
    """Returns the toolchain for a Go module or workspace, or None if the folder is neither."""
    if not folder.has("go.mod", "go.work"):
        return None
    text = f"{folder.text('go.work')}\n{folder.text('go.mod')}"
    if folder.has("go.mod") and not re.search(r"(?m)^[ \t]*module\b", text):
        folder.note("go.mod", "has no `module` line; correct it.")
    minor = max(map(int, re.findall(r"(?m)^[ \t]*(?:go[ \t]+|toolchain[ \t]+go)1\.([0-9]{1,3})", text)), default=0)
    image = f"golang:1.{minor}" if minor >= _FIRST_STRICT else "golang:1"
    setup = ["go version" if folder.has("vendor/modules.txt") else "go mod download"]
    # The official image's GOPATH is outside the home folder, where it would be lost after set-up.
    env = {"GOPATH": "$HOME/go", "GOTOOLCHAIN": "auto"}
    return Toolchain(tool="Go", image=image, instead=("golang-go", "ca-certificates"), setup=setup, env=env)
