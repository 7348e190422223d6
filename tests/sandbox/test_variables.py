"""How the guest lays the host's variables, and those of set-up's profile, over an image's."""

import random

import pytest

from agent_box.runner.environment.setup.profile import exports
from agent_box.sandbox.engine import HOME
from agent_box.sandbox.environment import variables
from agent_box.sandbox.guest.variables import Variables

PROJECT = "/workspace/.venv/bin:/workspace/node_modules/.bin"


def started(image, own=(), has_set_up=True, profile=()):
    env = {"PATH": "/nowhere"} | image
    laid = Variables(env)
    laid.take(variables(False, dict(own)), has_set_up)
    if has_set_up:
        laid.export(None, dict(profile))
    return env


def test_an_empty_cache_of_the_images_moves_home_for_set_up(tmp_path):
    image = {"GOPATH": str(tmp_path / "go"), "CARGO_HOME": str(tmp_path / "cargo"), "GEM_HOME": "/gems"}
    (tmp_path / "cargo/registry/index").mkdir(parents=True)
    env = started(image, own={"GEM_HOME": "/mine"})
    assert (env["GOPATH"], env["CARGO_HOME"], env["GEM_HOME"]) == (f"{HOME}/go", image["CARGO_HOME"], "/mine")
    assert env["PATH"].startswith(f"{PROJECT}:{HOME}/go/bin:") and "PNPM_HOME" not in env
    assert started(image, has_set_up=False)["GOPATH"] == image["GOPATH"]


@pytest.mark.parametrize("has_set_up", [False, True])
@pytest.mark.parametrize(("major", "options"), [(22, "--disable-warning=UNDICI-EHPA"), (18, None)])
def test_only_the_node_that_warns_gets_the_option_against_it(tmp_path, major, options, has_set_up):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/node").touch(0o755)
    (tmp_path / "include/node").mkdir(parents=True)
    (tmp_path / "include/node/node_version.h").write_text(f"#define NODE_MAJOR_VERSION {major}\n")
    assert started({"PATH": f"{tmp_path}/bin"}, has_set_up=has_set_up).get("NODE_OPTIONS") == options


def test_the_profile_shows_a_later_change_of_the_policy_and_leaves_the_project_first():
    before = started({}, own={"FLAGS": "-a"})
    changes = {"FLAGS": "-a -b", "PATH": f"/kit:{before['PATH']}:/late", "PAGER": "less", "BASH_ENV": "~/.bashrc"}
    env = started({}, own={"FLAGS": "-z"}, profile=exports(before, before | changes))
    assert (env["FLAGS"], env["PAGER"], env.get("BASH_ENV")) == ("-z -b", "cat", None)
    assert env["SANDBOX_PATH"] == env["PATH"] == f"{PROJECT}:/kit:/late:{HOME}/.local/bin:/nowhere"


def test_any_value_comes_back_as_the_profile_left_it():
    rng = random.Random(0)
    for _ in range(500):
        old, new = ("".join(rng.choices(["a", "b", ":", " ", "$A", "\n"], k=rng.randrange(6))) for _ in range(2))
        assert started({"A": old}, profile=exports({"A": old}, {"A": new}))["A"] == new
