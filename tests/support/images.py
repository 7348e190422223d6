"""The images that tests run in. `python -m tests.support.images` makes them ahead of time."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

BARE = "agent-box-test:bare"
FULL = "agent-box-test:full"
SUITE = "bookworm"
PUBLIC_BASE = f"debian:{SUITE}-slim"
FULL_RECIPE = f"""
FROM {BARE}
RUN apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends \
    bash git ripgrep python3 python3-pip python3-venv procps curl ca-certificates && rm -rf /var/lib/apt/lists/*
"""
NO_ENGINE = "No Docker engine answers `docker version`, and the container tests need one; install or start Docker."


class SetupError(Exception):
    pass


def run(*command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"`{' '.join(command)}` failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout.strip()


def docker(*arguments, stdin=""):
    return run("docker", *arguments, stdin=stdin)


def succeeds(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True).returncode == 0


def engine_runs():
    return bool(shutil.which("docker")) and succeeds("version")


def build(tag, recipe):
    docker("build", "--force-rm", "--tag", tag, "-", stdin=recipe)
    return tag


def bare():
    """Debian with bash, but no Python, git or ripgrep."""
    return _once(BARE, _make_bare)


def full():
    """All that the sandbox needs, with pip, venv, procps and curl."""
    return _once(FULL, lambda: bare() and build(FULL, FULL_RECIPE))


def _once(name, make):
    with FileLock(Path(tempfile.gettempdir(), f"{name.replace(':', '-')}-{os.getuid()}.lock")):
        if not succeeds("image", "inspect", name):
            print(f"Making the test image {name}", file=sys.stderr)
            make()
    return name


def _make_bare():
    if succeeds("image", "inspect", PUBLIC_BASE) or succeeds("pull", PUBLIC_BASE):
        docker("tag", PUBLIC_BASE, BARE)
        return
    print(f"{PUBLIC_BASE} can't be pulled, so the base is made from Debian's packages", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/root.tar"
        _bootstrap(archive)
        docker("import", "--change", 'CMD ["bash"]', archive, BARE)


def _bootstrap(archive):
    root = os.getuid() == 0
    if shutil.which("mmdebstrap"):
        run("mmdebstrap", "--variant=minbase", SUITE, archive)
    elif root and shutil.which("debootstrap"):
        run("debootstrap", "--variant=minbase", SUITE, f"{archive}.d")
        run("tar", "-C", f"{archive}.d", "-cf", archive, ".")
    elif root and shutil.which("apt-get"):
        print("Installing mmdebstrap", file=sys.stderr)
        run("apt-get", "update", "-q")
        run("apt-get", "install", "-y", "-q", "--no-install-recommends", "mmdebstrap", "debian-archive-keyring")
        run("mmdebstrap", "--variant=minbase", SUITE, archive)
    else:
        raise SetupError(f"No registry is reachable; install mmdebstrap, or tag a Debian image as {BARE}.")


def main():
    if not engine_runs():
        print(NO_ENGINE, file=sys.stderr)
        return 1 if os.environ.get("CI") else 0
    try:
        bare()
        full()
    except SetupError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
