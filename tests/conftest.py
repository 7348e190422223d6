import os
import signal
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
    """The name of the image to run in: AGENT_BOX_IMAGE, or else the tests' own."""
    return images.chosen()


@pytest.fixture(scope="session")
def full_image(docker_engine):
    """The name of the tests' own Debian image, whatever AGENT_BOX_IMAGE says, for tests that build on it."""
    return images.full()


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


@pytest.fixture
def hang_ups():
    """Lets SIGHUP reach the commands that a test starts, even if the tests run under `nohup`.

    A child inherits an ignored signal, and agent-box honours that. A handler is not inherited.
    """
    before = signal.getsignal(signal.SIGHUP)
    if before is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    yield
    signal.signal(signal.SIGHUP, before)
