"""Decides where each program comes from: the image, the system's packages or conda-forge."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_box.runner.config.toolchain import conda_forge
from agent_box.runner.config.toolchain.python import INTERPRETER
from agent_box.runner.config.toolchain.toolchain import Forge, Program

_LANGUAGES = "rust|cargo|go|golang|python|pypy|uv|node|nodejs|bun|jdk|openjdk|temurin|maven|gradle|ruby|php|dotnet"
_ON_ALPINE = {
    "python3-venv": "python3", "golang-go": "go", "build-essential": "build-base", "pkg-config": "pkgconf",
    "default-jdk-headless": "openjdk17-jdk", "ninja-build": "samurai", "autopoint": "gettext-dev",
}  # fmt: skip
_NOT_DEBIAN = "alpine|fedora|centos|rockylinux|almalinux|ubi|amazonlinux|amazoncorretto|oraclelinux"


@dataclass
class Supply:
    """An image, and what must be added to it so that it has some programs."""

    image: str
    packages: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    env: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def supply(programs: Sequence[Program], named: str | None) -> Supply:
    """Builds on the image that the user named, or else on the best for the first program that has one."""
    best = next(each.image for each in (*programs, INTERPRETER) if each.image)
    result = Supply(named or best)
    forges: list[Forge] = []
    first: dict[str, Program] = {}
    for program in programs:
        served = first.setdefault(program.name, program)
        if program.pin and (served.image, served.forge) != (program.image, program.forge):
            result.notes.append(f"{program.pin}, but the sandbox has one {program.name}, chosen for another folder.")
        if _has(result.image, served, bool(named)):
            if named and served.pin and not _shows(named, served):
                result.notes.append(f"{served.pin}; check that the {served.name} in {named} will do.")
        elif served.forge and (served.pin or not served.debian):
            if served is program:
                forges.append(served.forge)
        else:
            result.packages += program.debian
            result.notes += _on_packages(served, result.image)
    if forges:
        _add_from_conda_forge(result, forges, bool(named))
    if result.packages and _mentions(result.image, _NOT_DEBIAN):
        result.notes.append(f"sandbox.packages may have other names in {result.image} than in Debian; check them.")
    if _mentions(result.image, "alpine"):
        result.packages = [_ON_ALPINE.get(name, name) for name in result.packages]
    return result


def _on_packages(program: Program, image: str) -> list[str]:
    """Says what it means for a program's version that it comes from the system's packages."""
    if image == program.image:
        return [f"{program.pin}; {image} was chosen for its packages of {program.name}."] if program.pin else []
    if program.pin:
        return [f"{program.pin}, but {program.name} comes from the system's packages, whatever their version."]
    return [f"{program.name} comes from the system's packages, and may be older than the project wants."]


def _add_from_conda_forge(result: Supply, forges: list[Forge], named: bool) -> None:
    if not _has(result.image, conda_forge.MICROMAMBA, named):
        if not _has(result.image, INTERPRETER, named):
            result.packages += INTERPRETER.debian
        result.setup += conda_forge.bootstrap()
    result.setup += conda_forge.install([forge for forge in forges if forge.specs])
    result.env += [conda_forge.ENV, *(forge.env for forge in forges)]
    names = [spec for forge in forges for spec in forge.specs or [forge.name]]
    result.notes.append(f"Set-up takes {', '.join(names)} from conda-forge.")
    if _mentions(result.image, "alpine"):
        result.notes.append("conda-forge's programs don't run on Alpine; name an image that has glibc.")


def _has(image: str, program: Program, named: bool) -> bool:
    """Guesses from an image's name whether it has the program.

    A user's image that names no language is taken to have Python and venv, and no more.
    """
    if named and program.name == INTERPRETER.name and not _mentions(image, _LANGUAGES):
        return True
    # A version that has no image of its own is not in one of ours, as Python 3.7 is not in python:3.13.
    return _mentions(image, program.words) and (named or bool(program.image) or not program.forge)


def _shows(image: str, program: Program) -> bool:
    """Says whether an image's name has the version that would have been proposed."""
    version = re.search(r"[0-9.]+$", program.image or "")
    return bool(version and re.search(rf"(?<![0-9.]){re.escape(version[0])}(?![0-9])", image))


def _mentions(image: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", image.lower()))
