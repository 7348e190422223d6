"""Programs, sorted by how much their arguments can change what they do."""

import re
from collections.abc import Container

from agent_box.policies.shell.wrappers import SHELLS


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They run the code that an argument gives or names, and otherwise their standard input.
INTERPRETERS = SHELLS | _names(
    """python pypy ipython node nodejs tsx ts-node zx ruby irb perl php lua luajit Rscript julia tclsh expect guile
    racket java jshell groovy scala kotlin elixir erl escript runghc pwsh osascript csh tcsh mksh source .
    py pythonw python3-dbg torchrun vite-node babel-node ts-node-esm esno jiti ghci clojure clj bb sbcl ocaml octave
    raku nu xonsh"""
)
# They take commands from standard input even when they have an operand.
CONSOLES = _names("psql mysql mariadb sqlite duckdb mongo mongosh redis-cli R gdb lldb ed ex vi vim nvim emacs dc")
# They run a command, in a place that we don't look for it.
LAUNCHERS = _names(
    """ssh su runuser sg script nsenter setpriv prlimit numactl fakeroot faketime bwrap firejail proot systemd-run at
    batch crontab tmux screen ltrace valgrind perf hyperfine entr watchexec nodemon concurrently cross-env dotenv
    direnv xvfb-run bunx pnpx corepack coverage mise asdf pyenv rbenv nix nix-shell chronic caffeinate
    unbuffer accelerate dotenvx doppler op ansible"""
)
# Their arguments can destroy data, or run commands.
DESTRUCTIVE = _names(
    """rm rmdir unlink shred truncate dd mv cp ln install tee rsync scp chmod chown chgrp kill pkill killall rimraf
    mkfs wipefs fdisk parted mount umount dropdb tar zip unzip patch find fd sed awk gawk mawk nawk rg sort
    gsed gfind grm gmv gcp gxargs trash rename yq aws gcloud gsutil az gh rclone"""
)
# Their first operand says what they will do.
WITH_SUBCOMMANDS = _names(
    """git hg svn npm pnpm yarn bun deno cargo rustup go pip pipx uv poetry pipenv pdm hatch conda mamba micromamba
    docker docker-compose podman kubectl helm terraform tofu pulumi apt apt-get apk dnf brew gem bundle rails rake mix
    composer dotnet mvn mvnw gradle gradlew swift dart flutter bazel make just ruff pre-commit alembic django-admin
    manage.py systemctl openssl pixi rye devbox prisma vagrant turbo nx jupyter"""
)
# Subcommands, of whichever program, that run other programs or destroy something, and groups that hold such ones.
RISKY_SUBCOMMANDS = _names(
    """run run-script exec x dlx eval node shell dbshell console runner repl tool create init env with workspace
    workspaces recursive compose container image volume system network config submodule bisect rebase filter-branch
    filter-repo difftool mergetool rm rmi remove delete destroy down drop flush prune purge uninstall unpublish kill
    apply state clean reset restore revert checkout switch push branch tag stash worktree reflog gc update-ref mv
    downgrade migrate db execute"""
)


def is_among(program: str, names: Container[str]) -> bool:
    """Says whether the program is one of these, with or without a version or a variant: `python3.12`, `mkfs.ext4`."""
    return program in names or re.sub(r"(?<=.)(-?\d[\d.]*[a-z]?|\.\w+)$", "", program) in names


def is_known(program: str) -> bool:
    """Says whether any list here has the program."""
    return any(is_among(program, names) for names in (INTERPRETERS, CONSOLES, LAUNCHERS, DESTRUCTIVE, WITH_SUBCOMMANDS))
