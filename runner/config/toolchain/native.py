"""CMake and autotools. Set-up only configures, so that it succeeds on code that does not compile."""

import re

from agent_box.runner.config.toolchain.folder import Folder
from agent_box.runner.config.toolchain.toolchain import Language, Program, Toolchain

_IMAGE = "buildpack-deps:trixie"  # has the common libraries' headers
_CMAKE = Program("CMake", "cmake", _IMAGE, ("build-essential", "cmake", "ninja-build", "pkg-config"))
_AUTOTOOLS = Program(
    "autotools",
    "autotools",
    _IMAGE,
    ("build-essential", "autoconf", "autoconf-archive", "automake", "autopoint", "libtool", "pkg-config"),
)
_CONFIGURE = ("configure.ac", "configure.in")
_DRIVERS = r"scikit.build|skbuild|cmake-js|\bcmake\b"


def _describe(folder: Folder) -> Toolchain:
    if folder.has("CMakeLists.txt"):
        folder.pass_over(_CONFIGURE, "CMake")
        return _cmake(folder)
    generate = "NOCONFIGURE=1 bash ./autogen.sh" if folder.has_script("autogen.sh") else "autoreconf --force --install"
    return Toolchain(
        "autotools", (_AUTOTOOLS,), [generate, "./configure"], (*_CONFIGURE, "Makefile.am"), members=("*",)
    )


def _cmake(folder: Folder) -> Toolchain:
    others = "".join(map(folder.text, ("pyproject.toml", "setup.py", "package.json", "Cargo.toml")))
    if re.search(_DRIVERS, others):  # another toolchain runs CMake, with settings of its own
        return Toolchain("CMake", (_CMAKE,), [], members=("*",))
    if not re.search(r"(?im)^\s{0,80}(project|cmake_minimum_required)\s*\(", folder.text("CMakeLists.txt")):
        folder.reject("CMakeLists.txt", "has no `project` line")
    build = "cmake-build" if folder.project.listing.paths("*", under=folder.path("build")) else "build"
    setup = [f"cmake -S . -B {build}"]
    return Toolchain("CMake", (_CMAKE,), setup, needs=("CMakeLists.txt",), outputs=(build,), members=("*",))


NATIVE = Language(("CMakeLists.txt", *_CONFIGURE), (), _describe)
