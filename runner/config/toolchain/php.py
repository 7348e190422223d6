"""Composer. PHP comes from a distribution, since the official image has neither Composer nor packages of extensions."""

from typing import Any

from agent_box.runner.config.toolchain.folder import Folder, string, table
from agent_box.runner.config.toolchain.pins import Pin, decline, pinned_number
from agent_box.runner.config.toolchain.toolchain import Language, Program, Toolchain
from agent_box.runner.config.toolchain.versions import Series, choose, dotted
from agent_box.runner.util.text import name_list

_IMAGES: dict[Series, str] = {
    (8, 3): "ubuntu:24.04", (8, 4): "debian:13", (8, 2): "debian:12", (8, 1): "ubuntu:22.04", (8, 5): "ubuntu:26.04",
}  # fmt: skip
_DEBIAN = ("php-cli", "php-curl", "php-mbstring", "php-xml", "composer", "unzip", "ca-certificates")
_INCLUDED = (
    "calendar", "ctype", "curl", "date", "dom", "exif", "ffi", "fileinfo", "filter", "ftp", "gettext", "hash", "iconv",
    "json", "libxml", "mbstring", "openssl", "pcntl", "pcre", "pdo", "phar", "posix", "random", "readline",
    "reflection", "session", "simplexml", "sockets", "sodium", "spl", "tokenizer", "xml", "xmlreader", "xmlwriter",
    "xsl", "zlib",
)  # fmt: skip
_PACKAGED = (
    "apcu", "bcmath", "bz2", "gd", "gmp", "imagick", "intl", "ldap", "memcached", "mongodb", "pgsql", "redis", "soap",
    "sqlite3", "tidy", "xdebug", "yaml", "zip",
)  # fmt: skip
_EXTENSIONS = {name: f"php-{name}" for name in _PACKAGED} | {
    "mysqli": "php-mysql", "pdo_mysql": "php-mysql", "pdo_pgsql": "php-pgsql", "pdo_sqlite": "php-sqlite3",
}  # fmt: skip


def _describe(folder: Folder) -> Toolchain:
    keys = folder.json("composer.json")
    pin, series = _version(folder, keys)
    image = folder.project.image
    if image and "php" in image and "composer" not in image:
        folder.note("composer.json", f"needs Composer; if {image} lacks it, add it to that image.")
    return Toolchain(
        tool="Composer",
        programs=(Program("PHP", "php|composer", _IMAGES[series], (*_DEBIAN, *_extensions(folder, keys)), pin=pin),),
        setup=["composer install --no-interaction --no-progress"],
        manifest="composer.json",
        outputs=("vendor",),
    )


def _version(folder: Folder, keys: dict[str, Any]) -> tuple[Pin | None, Series]:
    pin, version = pinned_number(folder, "php")
    wanted = dotted(version) or string(keys, "require", "php")
    pin = pin or Pin(folder.path("composer.json"), "php", wanted)
    if series := choose(wanted, list(_IMAGES)):
        return pin if wanted else None, series
    decline(folder, pin, "no maintained distribution has that, so PHP 8.1 is proposed")
    return None, (8, 1)


def _extensions(folder: Folder, keys: dict[str, Any]) -> list[str]:
    """Lists the system packages for the extensions that the project and its locked dependencies require."""
    lock = folder.json("composer.lock")
    locked = [each for name in ("packages", "packages-dev") if isinstance(lock.get(name), list) for each in lock[name]]
    required = [*table(keys, "require-dev"), *(name for each in (keys, *locked) for name in table(each, "require"))]
    names = sorted({name[4:].lower() for name in required if name.lower().startswith("ext-")} - set(_INCLUDED))
    if unknown := [f"ext-{name}" for name in names if name not in _EXTENSIONS]:
        folder.note("composer.json", f"needs {name_list(unknown)}; add the package for each to sandbox.packages.")
    return [_EXTENSIONS[name] for name in names if name in _EXTENSIONS]


PHP = Language(("composer.json",), ("composer.lock",), _describe)
