"""Installs programs from conda-forge into the home folder, which needs neither root nor an image build."""

import shlex
from collections.abc import Sequence

from agent_box.runner.config.toolchain.toolchain import Forge, Program

PREFIXES = "$HOME/.local/opt"
MICROMAMBA = Program("micromamba", "micromamba", forge=Forge("micromamba"))
ENV = {"MAMBA_ROOT_PREFIX": "$HOME/.mamba"}
CLEAN = "micromamba clean --yes --quiet --all --force-pkgs-dirs"

# rattler is the conda client that pip can install. PyO3's threads can crash an ordinary exit.
_CLIENT = "~/.cache/rattler/client"
_FETCH = (
    "import asyncio, os, rattler; run = asyncio.run; run(rattler.install(run(rattler.solve(['conda-forge'],"
    " ['micromamba'], virtual_packages=rattler.VirtualPackage.detect())),"
    f" '{PREFIXES}/micromamba', show_progress=False)); os._exit(0)"
)


def bootstrap() -> list[str]:
    """Returns the commands that install micromamba. They need Python's venv."""
    return [
        f"python3 -m venv {_CLIENT} && {_CLIENT}/bin/pip install --quiet --no-cache-dir 'py-rattler<1'",
        f'{_CLIENT}/bin/python -c "{_FETCH}" && rm -r ~/.cache/rattler',
        f"mkdir -p ~/.local/bin && ln -sf {PREFIXES}/micromamba/bin/micromamba ~/.local/bin/",
    ]


def install(forges: Sequence[Forge]) -> list[str]:
    """Returns the commands that install programs, each by itself, since their libraries' versions often conflict."""
    commands = []
    for forge in forges:
        prefix = f"{PREFIXES}/{forge.name}"
        create = f"micromamba create --yes --quiet --prefix {prefix} -c conda-forge {shlex.join(forge.specs)}"
        link = f" && mkdir -p ~/.local/bin && ln -sf {prefix}/{forge.links} ~/.local/bin/" if forge.links else ""
        commands.append(create + link)
    return [*commands, CLEAN] if commands else []
