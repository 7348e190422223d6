"""Which of a repo's files a Dockerfile is given."""

import json
import stat

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.policy import PolicyRequest, inspect_policy
from agent_box.runner.environment import image as images
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.docker.builds import fingerprint

POLICY = ".agent-box/policy.yaml"


@pytest.fixture
def build(project, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", project.env["XDG_CONFIG_HOME"])
    project.commit({POLICY: json.dumps({"sandbox": {"dockerfile": "Dockerfile"}, "deny": ["read(/src/hidden)"]})})

    def gather(folder="", **request):
        source = Source.locate(project.repo / folder)
        return images.image_spec(inspect_policy(PolicyRequest(source, **request), Home(project.home)), source).build

    return gather


@pytest.mark.parametrize("request_", [{}, {"ref": "HEAD"}, {"folder": "app"}])
def test_only_what_is_needed_and_allowed(project, build, request_):
    names = ["src/a", "src/hidden", "src/.env", "src/ignored", "src/a.log", "app/a", "../outside/a"]
    project.write(dict.fromkeys(names, "text") | {"src/key": "-----BEGIN PRIVATE KEY-----\n"})
    (project.repo / "src/link").symlink_to(project.folder / "outside")
    recipe = "FROM a\nCOPY src src/link/a ../outside /x/"
    project.commit({"Dockerfile": recipe, ".gitignore": "ignored", ".dockerignore": "\ufeff**/*.log\r\n"})
    found = build(**request_)
    assert [(file.path, stat.S_ISLNK(file.mode)) for file in found.files] == [("src/a", False), ("src/link", True)]
    assert found.files[0].data == b"text" and found.withheld == ("src/link/a", "../outside")


def test_only_its_own_inputs_change_a_build(project, build):
    project.commit({"Dockerfile": "FROM a\nCOPY *.txt /x/", "a.txt": "1", "b.txt": "", "c.txt": "3\n"})
    first = fingerprint(build())
    project.write({"other": "new", "a.txt": "1"})
    assert fingerprint(build()) == first
    project.write({"a.txt": "2"})
    assert fingerprint(build()) != first
    project.write({"Dockerfile": "FROM b", ".dockerignore": "*"})
    assert fingerprint(build(ref="HEAD")) == first


def test_the_context_is_the_dockerfiles_folder(project, build):
    project.commit({POLICY: "sandbox: {dockerfile: ci/Dockerfile}", "ci/Dockerfile": "COPY a /", "ci/a": "in", "a": ""})
    assert [(file.path, file.data) for file in build().files] == [("a", b"in")]


def test_a_large_context_is_refused(project, build, monkeypatch):
    monkeypatch.setattr(images, "MAX_CONTEXT_BYTES", 100)
    project.commit({"Dockerfile": "COPY big /", "big": "x" * 101})
    for ref in (None, "HEAD"):
        with pytest.raises(PolicyError, match="over the limit"):
            build(ref=ref)
