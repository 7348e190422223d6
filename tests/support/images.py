"""The images that tests run in. `python -m tests.support.images` makes them ahead of time."""

import os
import sys

from scripts.debian_image import SUITE, SetupError, ensure, from_packages, run, succeeds, tell

BARE = "agent-box-test:bare"
FULL = "agent-box-test:full"
GIVEN = os.environ.get("AGENT_BOX_IMAGE")  # read once, since tests change the variable
PUBLIC_BASE = f"debian:{SUITE}-slim"
FULL_RECIPE = f"""
FROM {BARE}
RUN apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends \
    bash git ripgrep python3 python3-pip python3-venv procps curl ca-certificates && rm -rf /var/lib/apt/lists/*
"""
NO_ENGINE = "No Docker engine answers `docker version`, and the container tests need one; install or start Docker."


def docker(*arguments, stdin=""):
    return run("docker", *arguments, stdin=stdin)


def engine_runs():
    return succeeds("version")


def build(tag, recipe):
    docker("build", "--force-rm", "--tag", tag, "-", stdin=recipe)
    return tag


def bare():
    """Debian with bash, but no Python, git or ripgrep."""
    return ensure(BARE, _make_bare)


def full():
    """All that the sandbox needs, with pip, venv, procps and curl."""
    return ensure(FULL, _make_full)


def chosen():
    """The image to run in: the one that AGENT_BOX_IMAGE names, which needs all that `full` has, or else that."""
    return GIVEN or full()


def _make_full():
    bare()
    tell(f"Making the test image {FULL}")
    build(FULL, FULL_RECIPE)


def _make_bare():
    tell(f"Getting {PUBLIC_BASE} for the test image {BARE}")
    if succeeds("image", "inspect", PUBLIC_BASE) or succeeds("pull", PUBLIC_BASE):
        docker("tag", PUBLIC_BASE, BARE)
        return
    tell(f"{PUBLIC_BASE} can't be pulled.")
    try:
        from_packages(BARE)
    except SetupError as error:
        raise SetupError(f"{error}\nOr tag a Debian image as {BARE}.") from None


def main():
    if not engine_runs():
        tell(NO_ENGINE)
        return 1 if os.environ.get("CI") else 0
    if GIVEN:
        tell(f"The tests run in {GIVEN}, which AGENT_BOX_IMAGE names.")
    try:
        bare()
        full()
    except SetupError as error:
        tell(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
