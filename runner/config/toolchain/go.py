"""Go modules."""

import re

from agent_box.runner.config.toolchain.folder import Folder
from agent_box.runner.config.toolchain.pins import decline, pinned_number
from agent_box.runner.config.toolchain.toolchain import Language, Program, Toolchain

_FIRST_STRICT = 21  # before 1.21, the `go` line did not say which release a module needs


def _describe(folder: Folder) -> Toolchain:
    text = f"{folder.text('go.work')}\n{folder.text('go.mod')}"
    if folder.has("go.mod") and not re.search(r"(?m)^[ \t]*module\b", text):
        folder.reject("go.mod", "has no `module` line")
    pin, version = pinned_number(folder, "go", "go")
    minors = re.findall(r"(?m)^[ \t]*(?:go[ \t]+|toolchain[ \t]+go)1\.([0-9]{1,3})", text)
    minor = max([*map(int, minors), *version[1:2]], default=0)
    image = f"golang:1.{minor}" if minor >= _FIRST_STRICT else "golang:1"
    if pin and version[1:] and image != f"golang:1.{version[1]}":
        decline(folder, pin, f"{image} is proposed")
        pin = None
    return Toolchain(
        tool="Go",
        programs=(Program("Go", "go|golang", image, debian=("golang-go", "ca-certificates"), pin=pin),),
        setup=["go version" if folder.has("vendor/modules.txt") else "go mod download"],
        manifest="go.mod",
        # The official image's GOPATH is outside the home folder, where it would be lost after set-up.
        env={"GOPATH": "$HOME/go", "GOTOOLCHAIN": "auto"},
        members=("*",) if folder.has("go.work") else (),
    )


GO = Language(("go.mod", "go.work"), ("go.sum", "go.work"), _describe)
