"""What the scripts install, and when the demo makes an image. Only the slow test needs Docker."""

import json
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from agent_box.sandbox.engine import DEFAULT_BASE
from agent_box.sandbox.errors import SandboxError
from scripts import debian_image, run_demo
from scripts.debian_image import SetupError
from scripts.run_demo import LOCAL_IMAGE
from tests.support import images

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("AGENT_BOX_SYSTEM_POLICY", "")
    monkeypatch.setenv("AGENT_BOX_IMAGE", "")  # through monkeypatch, which then also undoes what the script sets


class Machine:
    """Stands in for the engine, the making of an image and the demo. `did` lists what was asked of them."""

    def __init__(self):
        self.running, self.registry, self.exit_code = True, False, 0
        self.images, self.did = set(), []

    async def describe(self):
        if not self.running:
            raise SandboxError("Docker is not running.")

    async def image_id(self, name):
        if name not in self.images:
            raise SandboxError(f"No image {name}.")

    async def image(self, spec, progress):
        self.did.append(f"pull {spec.base}")
        if not self.registry:
            raise SandboxError("No registry is reachable; pass --image.")

    async def aclose(self):
        pass

    def make(self, name, packages):
        self.did.append(f"make {name}")
        self.images.add(name)

    def demo(self, arguments):
        self.did.append(f"demo {os.environ['AGENT_BOX_IMAGE']}".strip())
        return self.exit_code


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(run_demo, "DockerEngine", lambda home: machine)
    monkeypatch.setattr(run_demo, "demo", machine.demo)
    monkeypatch.setattr(debian_image, "from_packages", machine.make)
    monkeypatch.setattr(debian_image, "succeeds", lambda *words: words[-1] in machine.images)
    return machine


def test_with_no_registry_the_demo_makes_an_image_and_says_how_to_use_it(machine, capsys):
    assert run_demo.main(["--output", "json"]) == 0
    assert machine.did == [f"pull {DEFAULT_BASE}", f"make {LOCAL_IMAGE}", f"demo {LOCAL_IMAGE}"]
    out, err = capsys.readouterr()
    assert out == "" and "No registry is reachable.\n" in err and f"export AGENT_BOX_IMAGE={LOCAL_IMAGE}" in err


def test_a_second_demo_neither_pulls_nor_makes(machine):
    machine.images.add(LOCAL_IMAGE)
    assert run_demo.main([]) == 0
    assert machine.did == [f"demo {LOCAL_IMAGE}"]


def test_with_a_registry_the_demo_has_the_default_image(machine, capsys, monkeypatch):
    monkeypatch.setattr(run_demo.shutil, "which", lambda name: name)  # or it would also say how to get the command
    machine.registry = True
    assert run_demo.main([]) == 0
    assert machine.did == [f"pull {DEFAULT_BASE}", "demo"] and "export" not in capsys.readouterr().err


def test_the_default_base_beats_an_image_made_earlier(machine):
    machine.images |= {DEFAULT_BASE, LOCAL_IMAGE}
    run_demo.main([])
    assert machine.did == ["demo"]


@pytest.mark.parametrize(
    "flags", ["--help", "-h", "--image mine", "--image=mine", "--image", "--output nonsense", "--what"]
)
def test_help_a_named_image_and_a_bad_flag_go_straight_to_the_demo(machine, flags):
    run_demo.main(flags.split())
    assert machine.did == ["demo"]


def test_the_variable_names_the_image(machine, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_IMAGE", "mine")
    run_demo.main([])
    assert machine.did == ["demo mine"]


@pytest.mark.parametrize("config", ["sandbox: {image: mine}", "engine: kubernetes", "nonsense: ["])
def test_the_users_config_is_left_to_the_demo(machine, tmp_path, config):
    (folder := tmp_path / "config/agent-box").mkdir(parents=True)
    (folder / "config.yaml").write_text(config)
    run_demo.main([])
    assert machine.did == ["demo"]


def test_a_missing_engine_is_left_to_the_demo(machine):
    machine.running, machine.exit_code = False, 7
    assert run_demo.main([]) == 7
    assert machine.did == ["demo"]


def test_an_image_that_cannot_be_made_ends_with_the_other_way(machine, monkeypatch, capsys):
    def fail(name, packages):
        raise SetupError("No mmdebstrap.")

    monkeypatch.setattr(debian_image, "from_packages", fail)
    assert run_demo.main([]) == 7
    assert capsys.readouterr().err.endswith(f"No mmdebstrap.\n{run_demo.OTHER_WAY}\n") and "demo" not in machine.did


@pytest.fixture
def host(monkeypatch):
    """`host(programs, root=)` pretends to be such a host, whose commands are only printed to stderr."""

    def pretend(programs, *, root, system="Linux", failing=None):
        def run(*command):
            debian_image.tell(f"$ {' '.join(command)}")
            if command[0] == failing:
                raise SetupError("It failed.")

        monkeypatch.setattr(debian_image, "run", run)
        monkeypatch.setattr(debian_image, "_is_root", lambda: root)
        monkeypatch.setattr(debian_image.shutil, "which", lambda name: name in programs.split())
        monkeypatch.setattr(debian_image.platform, "system", lambda: system)

    return pretend


@pytest.mark.parametrize(
    ("programs", "root", "tool"),
    [
        ("mmdebstrap debootstrap apt-get", True, "mmdebstrap"),
        ("mmdebstrap", False, "mmdebstrap"),
        ("debootstrap apt-get", True, "debootstrap"),
    ],
)
def test_a_tool_that_is_there_is_used(host, capsys, programs, root, tool):
    host(programs, root=root)
    debian_image.from_packages("name", ["git", "less"])
    said = capsys.readouterr().err
    assert f"$ {tool} --variant=minbase --include=git,less" in said and "$ docker import" in said
    assert "apt-get" not in said


def test_root_is_told_before_anything_is_installed(host, capsys):
    host("apt-get", root=True)
    debian_image.from_packages("name")
    said = capsys.readouterr().err
    assert said.index("Installing on this machine") < said.index("$ apt-get") < said.index("$ mmdebstrap")


@pytest.mark.parametrize(
    ("programs", "options", "fix"),
    [
        ("apt-get debootstrap", {"root": False}, "sudo apt-get install mmdebstrap uidmap"),
        ("", {"root": True}, "mmdebstrap, or debootstrap and root"),
        ("", {"root": False, "system": "Darwin"}, "only on Linux"),
        ("mmdebstrap", {"root": False, "failing": "mmdebstrap"}, "/etc/subuid"),
    ],
)
def test_a_host_that_cannot_make_an_image_is_told_why(host, capsys, programs, options, fix):
    host(programs, **options)
    with pytest.raises(SetupError, match=fix):
        debian_image.from_packages("name")
    said = capsys.readouterr().err
    assert "$ apt-get" not in said and "$ docker import" not in said


FAKE_PYTHON = """#!/bin/sh
case "$*" in
    "-m venv"*) echo new >>calls; mkdir -p .venv/bin; cp "$0" .venv/bin/python ;;
    "-m pip"*) for last; do :; done; echo "$last" >>calls; [ ! -e offline ] ;;
esac
"""


class Checkout:
    """A copy of scripts/venv, with a Python that only notes each new environment and each install."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("scripts", "bin"):
            (folder / name).mkdir(parents=True)
        for name in ("scripts/venv", "pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, folder / name)
        (folder / "bin/python3").write_text(FAKE_PYTHON)
        (folder / "bin/python3").chmod(0o755)

    def venv(self, *flags, code=0):
        (self.folder / "calls").write_text("")
        env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}
        assert subprocess.run([self.folder / "scripts/venv", *flags], env=env).returncode == code
        return (self.folder / "calls").read_text().split()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "a checkout")


def test_a_user_gets_no_tools_until_they_run_the_tests(checkout):
    assert checkout.venv("--no-dev") == ["new", "."]
    assert checkout.venv("--no-dev") == []
    assert checkout.venv() == [".[dev]"]
    assert checkout.venv("--no-dev") == checkout.venv() == []


def test_the_demo_keeps_a_developers_environment_that_is_out_of_date(checkout):
    assert checkout.venv() == ["new", ".[dev]"]
    (checkout.folder / "constraints.txt").write_text("")
    assert checkout.venv("--no-dev") == ["."]
    assert checkout.venv() == [".[dev]"]


def test_the_demo_keeps_an_environment_made_by_hand(checkout):
    checkout.venv()
    (checkout.folder / ".venv/installed").unlink()
    assert checkout.venv("--no-dev") == ["."]


def test_a_failed_install_is_tried_again(checkout):
    (checkout.folder / "offline").touch()
    checkout.venv(code=1)
    (checkout.folder / "offline").unlink()
    assert checkout.venv() == [".[dev]"]


def test_a_checkout_that_has_moved_gets_a_new_environment(checkout, tmp_path):
    checkout.venv()
    checkout.folder = checkout.folder.rename(tmp_path / "moved")
    assert checkout.venv() == ["new", ".[dev]"]


def test_ci_runs_the_slow_tests_too(tmp_path):
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    (tmp_path / "scripts").mkdir()
    collect = f"exec '{sys.executable}' -m pytest --collect-only -q -p no:cacheprovider \"$@\""
    (tmp_path / "scripts/test").write_text(f'#!/bin/sh\n[ "$CI" = true ] && {collect}\n')
    (tmp_path / "scripts/test").chmod(0o755)
    listed = subprocess.run([tmp_path / ".ci/run", __file__], cwd=ROOT, capture_output=True, text=True).stdout
    assert "::test_ci_runs_the_slow_tests_too" in listed and "::test_the_demo_runs_on_a_fresh_machine" in listed


def rewrite(path, old, new):
    text = path.read_text()
    assert f'"{old}"' in text
    path.write_text(text.replace(f'"{old}"', f'"{new}"'))


@pytest.mark.slow
def test_the_demo_runs_on_a_fresh_machine(docker_engine, tmp_path):
    copy, image = tmp_path / "checkout", f"agent-box-local:{uuid.uuid4().hex}"
    for name in ("runner", "sandbox", "policies", "src", "scripts", "docs"):
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "constraints.txt", "README.md", "CONTRIBUTING.md", "LICENSE", "Dockerfile.sandbox"):
        shutil.copy(ROOT / name, copy)
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "AGENT_BOX_IMAGE")}

    def demo(*flags):
        done = subprocess.run([copy / "scripts/demo", *flags], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    # The copy gets image names of its own, so the engine's images are of no use to it. Its registry is a closed port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        rewrite(copy / "sandbox/engine.py", DEFAULT_BASE, f"127.0.0.1:{closed.getsockname()[1]}/base")
        rewrite(copy / "scripts/run_demo.py", LOCAL_IMAGE, image)
        try:
            first, second = demo(), demo("--output", "json")
        finally:
            images.succeeds("rmi", image)
    assert "+    if len(ordered) % 2 == 0:" in first.stderr.partition("What reached the working tree")[2]
    assert first.stderr.endswith(f"export AGENT_BOX_IMAGE={image}\n")
    assert json.loads(second.stdout)["changed_files"] == ["stats.py"]
    assert not any(word in second.stderr for word in ("Installing", "Pulling", "Making"))
    programs = {path.name for path in (copy / ".venv/bin").iterdir()}
    assert "agent-box" in programs and not programs & {"ruff", "mypy", "pytest", "inspect"}
