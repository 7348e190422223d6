"""Cargo. Set-up only fetches, so that it succeeds on code that does not compile."""

import re

from agent_box.runner.config.toolchain.folder import Folder, strings
from agent_box.runner.config.toolchain.pins import Pin, decline, find_pin
from agent_box.runner.config.toolchain.toolchain import Language, Program, Toolchain
from agent_box.runner.config.toolchain.versions import dotted

_CHANNEL = r"1(\.[0-9]{1,3}){1,2}|(stable|beta|nightly)(-[0-9]{4}-[0-9]{2}-[0-9]{2})?"
_FIRST_MAINTAINED = (1, 73)  # earlier images are on Debian releases that serve no packages, so rustup supplies those
_DEBIAN = ("cargo", "rust-clippy", "rustfmt", "ca-certificates")


def _describe(folder: Folder) -> Toolchain:
    keys = folder.toml("Cargo.toml")
    pin = find_pin(folder, "rust")
    if pin and not re.fullmatch(_CHANNEL, pin.text):
        decline(folder, pin, "that names no release that init knows")
        pin = None
    # The official image keeps its downloads outside the home folder, where they would be lost after set-up.
    env = {"CARGO_HOME": "$HOME/.cargo"}
    if not folder.project.listing.ignores(folder.path("target"), True):
        env["CARGO_TARGET_DIR"] = "$HOME/.cache/cargo-target"
    setup = ["cargo fetch --locked" if folder.has("Cargo.lock") else "cargo fetch"]
    # The official image lacks clippy and rustfmt, and they can be added only to a toolchain in the home folder.
    if pin or not folder.project.image:
        env["RUSTUP_HOME"] = "$HOME/.rustup"
        setup.insert(0, f"if command -v rustup; then {_install(pin)} && rustup component add clippy rustfmt; fi")
    version = pin.number() if pin else ()
    image = f"rust:{dotted(version) if version >= _FIRST_MAINTAINED else 1}"
    excluded = [f"!{path}{below}" for path in strings(keys, "workspace", "exclude") for below in ("", "/*")]
    return Toolchain(
        tool="Cargo",
        programs=(Program("Rust", "rust|cargo", image, debian=_DEBIAN, pin=pin),),
        setup=setup,
        needs=("Cargo.toml", "Cargo.lock", "rust-toolchain.toml"),
        env=env,
        members=("*", *excluded) if "workspace" in keys else (),
    )


def _install(pin: Pin | None) -> str:
    if pin and "rust-toolchain" in pin.file and not pin.file.startswith("../"):
        # rustup reads that file itself, with its components. Before 1.28, `show` installed them.
        return "{ rustup toolchain install --no-self-update || rustup show; }"
    channel = pin.text if pin else "stable"
    return f"rustup toolchain install {channel} --profile minimal --no-self-update && rustup default {channel}"


RUST = Language(("Cargo.toml",), ("Cargo.lock",), _describe)
