"""A policy's Dockerfile and packages."""

import os
import shutil

import pytest

from tests.support.images import docker, succeeds
from tests.support.model_server import bash

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _the_policy_names_the_image(project):
    del project.env["AGENT_BOX_IMAGE"]


@pytest.fixture
def base(full_image, derive):
    """An image of this test's own. Whatever is built on it is removed."""
    name = derive(full_image, "")
    yield name
    for each in built(name):
        docker("rmi", "--force", each)


def built(base):
    def names(label):
        return set(docker("images", "--format", "{{.Repository}}:{{.Tag}}", "--filter", f"label={label}").split())

    return (names(f"test={base}") & names("agent-box.image")) - {"<none>:<none>"}


def test_a_dockerfile_is_built_once_and_completed(project, base):
    recipe = f"\ufeffFROM {base}\r\nRUN dpkg --purge git\r\nCOPY . /copied\r\n"
    project.commit({"ci/Dockerfile": recipe, "ci/a": "", "ci/.env": "A=1"})
    flags = project.policy(sandbox={"dockerfile": "ci/Dockerfile"})
    check = bash("ls -A /copied >seen")
    project.run(check, "Done.", flags=flags).expect(0)
    assert project.read("seen").split() == ["Dockerfile", "a"]
    first = built(base)
    assert sorted(name.partition(":")[0] for name in first) == ["agent-box-project", "agent-box-sandbox"]
    assert "Building" not in project.run(check, "Done.", flags=flags, output="text").expect(0).stderr
    assert built(base) == first


def test_packages_are_added_and_a_wrong_one_is_named(project, base):
    flags = project.policy(sandbox={"image": base, "packages": ["tree"]})
    project.run(bash("tree --version >seen"), "Done.", flags=flags).expect(0)
    assert project.read("seen").startswith("tree v")
    for name, words in [("tre.", "Unable to locate package tre."), ("git-", "is not a package's name")]:
        run = project.run(flags=project.policy(sandbox={"image": base, "packages": [name]})).expect(7, "sandbox_error")
        assert words in run.stderr and "sandbox.packages" in run.stderr and run.server.requests == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("RUN seq 100; echo the $((40 + 2))nd; exit 3", ["seq 100", "the 42nd", "docker build --file Dockerfile"]),
        ("COPY .env /", ["no file for .env"]),
        ("RUM true", ["RUM"]),
    ],
)
def test_a_failed_build_ends_the_run(project, base, line, words):
    project.write({"Dockerfile": f"FROM {base}\n{line}\n", ".env": "A=1"})
    run = project.run(flags=project.policy(sandbox={"dockerfile": "Dockerfile"})).expect(7, "sandbox_error")
    assert all(each in run.stderr for each in words) and run.server.requests == [], run.stderr


def test_buildkit_without_the_docker_command_is_explained(project, image):
    project.write({"Dockerfile": f"FROM {image}\nRUN --mount=type=cache,target=/c true\n", "../bin/.keep": ""})
    (project.folder / "bin/git").symlink_to(shutil.which("git"))
    project.env["PATH"] = str(project.folder / "bin")
    run = project.run(flags=project.policy(sandbox={"dockerfile": "Dockerfile"})).expect(7, "sandbox_error")
    assert "Dockerfile uses RUN --mount, which needs BuildKit" in run.stderr


def test_a_build_is_one_line_and_outlives_another_registrys_helper(project, base):
    project.write({"../docker/config.json": '{"credHelpers": {"registry.example.com": "absent"}}'})
    project.env["DOCKER_HOST"] = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    project.env["DOCKER_CONFIG"] = str(project.folder / "docker")
    project.commit({"Dockerfile": f"FROM {base}\nRUN echo the $((40 + 2))nd\n"})
    run = project.run("Done.", flags=project.policy(sandbox={"dockerfile": "Dockerfile"}), output="text").expect(0)
    assert run.stderr.count("Building the image from Dockerfile") == 1 and "42nd" not in run.stderr


def test_buildkit_writes_a_here_document_and_copies_only_the_context(project, base):
    if not succeeds("buildx", "version"):
        pytest.skip("needs the buildx plugin")
    project.env |= {name: os.environ[name] for name in ("DOCKER_HOST", "DOCKER_CONFIG") if name in os.environ}
    recipe = f"FROM {base}\nCOPY . /copied\nRUN --network=none cat > /note << EOF\nwhole\nEOF\n"
    project.commit({"ci/Dockerfile": recipe, "ci/sub/a": "a\n"})
    flags = project.policy(sandbox={"dockerfile": "ci/Dockerfile"})
    run = project.run(bash("cat /note /copied/sub/a; ls -A /copied"), "Done.", flags=flags).expect(0)
    assert run.server.results[0].split() == ["whole", "a", "Dockerfile", "sub"]
