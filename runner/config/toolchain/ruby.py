"""Bundler."""

import re

from agent_box.runner.config.toolchain.folder import Folder
from agent_box.runner.config.toolchain.pins import Pin, decline, pinned_number
from agent_box.runner.config.toolchain.toolchain import Language, Program, Toolchain
from agent_box.runner.config.toolchain.versions import Series, choose, dotted, nearest_maintained

_GEMFILES = ("Gemfile", "gems.rb")
_LOCKS = ("Gemfile.lock", "gems.locked")
_SERIES = [(3, 3), (3, 4), (3, 2), (3, 1), (4, 0)]
_FIRST_MAINTAINED = ((3, 1, 4), (3, 2, 2))
_DEBIAN = ("ruby", "ruby-dev", "ruby-bundler", "build-essential", "ca-certificates")


def _describe(folder: Folder) -> Toolchain | None:
    if not folder.has(*_GEMFILES):
        return None
    pin, version = _version(folder)
    tag = nearest_maintained(version, _FIRST_MAINTAINED) or _FIRST_MAINTAINED[0][:2]
    if pin and tag != version:
        decline(folder, pin, f"that image's Debian serves no packages now, so Ruby {dotted(tag)} is proposed")
        pin = None
    return Toolchain(
        tool="Bundler",
        programs=(Program("Ruby", "ruby|jruby|rails", f"ruby:{dotted(tag)}", _DEBIAN, pin=pin),),
        setup=["bundle install"],
        needs=(*_GEMFILES, *_LOCKS),
        env={"GEM_HOME": "$HOME/.gem", "PATH": "$PATH:$HOME/.gem/bin"},
    )


def _version(folder: Folder) -> tuple[Pin | None, Series]:
    """Reads the Gemfile's `ruby` line and the pin. Bundler enforces the first, so an exact one wins."""
    name = folder.first(*_GEMFILES)
    line = re.search(r"""(?m)^[ \t]*ruby[ (]+((?:["'][^"'\n]{1,40}["'][, ]*)+)""", folder.text(name))
    wanted = Pin(folder.path(name), "ruby", re.sub("[\"']", "", line[1]).strip(", ") if line else "")
    pin, version = pinned_number(folder, "ruby", "ruby-")
    if re.fullmatch(r"[0-9.]+", wanted.text) and wanted.number():
        return wanted, wanted.number()
    if pin and version[1:]:
        return pin, version
    wanted = pin or wanted
    if (series := choose(wanted.text.replace("~>", "~="), _SERIES)) is None:
        decline(folder, wanted, "no Ruby that init knows fits that")
    return wanted if series and series != _SERIES[0] else None, series or _SERIES[0]


RUBY = Language((*_GEMFILES, "*.gemspec"), _LOCKS, _describe)
