import os
import uuid

import pytest

from tests.support import images

pytest_plugins = ["tests.support.project", "tests.support.core", "tests.support.web"]


@pytest.fixture(scope="session")
def docker_engine():
    if not images.engine_runs():
        if os.environ.get("CI"):
            pytest.fail(images.NO_ENGINE, pytrace=False)
        pytest.skip(images.NO_ENGINE)


@pytest.fixture(scope="session")
def image(docker_engine):
    """The name of an image that has all that the sandbox needs: AGENT_BOX_IMAGE, if that is set."""
    return os.environ.get("AGENT_BOX_IMAGE") or images.full()


@pytest.fixture(scope="session")
def bare_image(docker_engine):
    """The name of a Debian image with no Python, git or ripgrep."""
    return images.bare()


@pytest.fixture
def derive():
    """`derive(base, dockerfile_lines)` builds an image that no other test shares, and removes it afterwards."""
    tags = []

    def make(base, lines):
        tag = f"agent-box-test:{uuid.uuid4().hex}"
        tags.append(images.build(tag, f"FROM {base}\nLABEL test={tag}\n{lines}"))
        return tag

    yield make
    for tag in tags:
        images.docker("rmi", "--force", tag)
        for leftover in images.docker("images", "-q", "--filter", f"label=test={tag}").split():  # of a failed build
            images.docker("rmi", "--force", leftover)
