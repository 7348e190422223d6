"""Cargo. Set-up only fetches, so that it succeeds on code that does not compile."""

import re

from agent_box.runner.config.toolchain.folder import Folder, string
from agent_box.runner.config.toolchain.toolchain import Toolchain


def detect(folder: Folder) -> Toolchain | None:
    """Returns the toolchain for a Rust project, or None if the folder has no Cargo.toml."""
    if not folder.has("Cargo.toml"):
        return None
    folder.toml("Cargo.toml")  # for the note, if it is malformed
    # The official image keeps its downloads outside the home folder, where they would be lost after set-up.
    env = {"CARGO_HOME": "$HOME/.cargo"}
    if not folder.ignores("target"):
        env["CARGO_TARGET_DIR"] = "$HOME/.cache/cargo-target"
    setup = ["cargo fetch --locked" if folder.has("Cargo.lock") else "cargo fetch"]
    if channel := _channel(folder):
        # The file may ask for components, or a channel, that the image lacks. Before 1.28, `show` installed them.
        env["RUSTUP_HOME"] = "$HOME/.rustup"
        setup.insert(0, "if command -v rustup; then rustup toolchain install --no-self-update || rustup show; fi")
    version = channel if re.fullmatch(r"1\.[0-9]{1,3}(\.[0-9]{1,2})?", channel) else "1"
    return Toolchain(tool="Cargo", image=f"rust:{version}", instead=("cargo", "ca-certificates"), setup=setup, env=env)


def _channel(folder: Folder) -> str:
    name = "rust-toolchain" if folder.has("rust-toolchain") else "rust-toolchain.toml"
    if name == "rust-toolchain" and "[" not in folder.text(name):
        return folder.first_word(name)
    return string(folder.toml(name), "toolchain", "channel")
