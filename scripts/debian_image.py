"""Makes a Docker image from Debian's packages, for machines that reach no image registry.

The demo and the tests share it. It needs the `docker` command, and nothing from the `dev` extra.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from agent_box.sandbox.locks import locked

SUITE = "bookworm"
# Without root, mmdebstrap needs uidmap. On Debian's relatives, such as Ubuntu, it needs Debian's keys.
HOST_PACKAGES = ("mmdebstrap", "uidmap", "debian-archive-keyring")
_INSTALL = f"sudo apt-get install {' '.join(HOST_PACKAGES)}"


class SetupError(Exception):
    """A step failed. The message is for the user."""


def tell(message: str) -> None:
    """Prints a message for the user on stderr."""
    print(message, file=sys.stderr, flush=True)


def run(*command: str, stdin: str = "") -> str:
    """Runs a command and returns what it printed. A failure raises `SetupError` with the end of its output."""
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise SetupError(f"`{command[0]}` is not on PATH; install it.") from None
    if done.returncode:
        raise SetupError(f"`{shlex.join(command)}` failed:\n{(done.stdout + done.stderr)[-2000:].rstrip()}")
    return done.stdout.strip()


def succeeds(*arguments: str) -> bool:
    """Runs `docker` with these arguments, and says whether that worked."""
    try:
        run("docker", *arguments)
    except SetupError:
        return False
    return True


def ensure(name: str, make: Callable[[], object]) -> str:
    """Calls `make` unless the engine has the image, and returns its name. Parallel callers wait for the first."""
    with locked(Path(tempfile.gettempdir(), f"{name.replace(':', '-')}-{os.getuid()}.lock")):
        if not succeeds("image", "inspect", name):
            make()
    return name


def from_packages(name: str, packages: Sequence[str] = ()) -> None:
    """Makes the image `name`: a minimal Debian, with these packages added."""
    run("docker", "version")  # the last step needs it, and should not be the first to find it missing
    tool = _bootstrap_tool()
    tell(f"Making the image {name} from Debian's packages with {tool}. This happens once, and takes a minute or two.")
    with tempfile.TemporaryDirectory(prefix="agent-box-image-") as folder:
        archive = f"{folder}/root.tar"
        _bootstrap(tool, packages, archive)
        run("docker", "import", "--change", 'CMD ["bash"]', archive, name)


def _is_root() -> bool:
    return os.getuid() == 0


def _bootstrap_tool() -> str:
    """Names the program that will unpack Debian. Installs one only as root, and never calls sudo."""
    if shutil.which("mmdebstrap"):
        return "mmdebstrap"
    if _is_root() and shutil.which("debootstrap"):
        return "debootstrap"
    if platform.system() != "Linux":
        raise SetupError("An image can be made from Debian's packages only on Linux.")
    if not shutil.which("apt-get"):
        raise SetupError("Making an image needs mmdebstrap, or debootstrap and root; install one of them.")
    if not _is_root():
        raise SetupError(f"Making an image needs mmdebstrap; run `{_INSTALL}`, then try again.")
    tell(f"Installing on this machine with apt-get, to make an image: {', '.join(HOST_PACKAGES)}")
    run("apt-get", "update", "-q")
    run("apt-get", "install", "-y", "-q", "--no-install-recommends", *HOST_PACKAGES)
    return "mmdebstrap"


def _bootstrap(tool: str, packages: Sequence[str], archive: str) -> None:
    """Writes Debian's root file system to a tar archive."""
    options = ["--variant=minbase"]
    if packages:
        options.append(f"--include={','.join(packages)}")
    try:
        if tool == "mmdebstrap":  # without root, it chooses its unshare mode by itself
            run(tool, *options, SUITE, archive)
        else:
            run(tool, *options, SUITE, f"{archive}.d")
            run("tar", "-C", f"{archive}.d", "--exclude=./var/cache/apt/archives/*.deb", "-cf", archive, ".")
    except SetupError as error:
        advice = (
            f"{tool} needs the package debian-archive-keyring, a way to Debian's archive (http_proxy can name one), "
            "and a TMPDIR with 2 GB free that is mounted without noexec and nodev."
        )
        if not _is_root():
            advice += (
                " Without root it also needs user namespaces, the package uidmap, "
                "and a range for your user in /etc/subuid and /etc/subgid."
            )
        raise SetupError(f"{error}\n{advice}") from None
