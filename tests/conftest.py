import os

import pytest

from tests.support import images


@pytest.fixture(scope="session")
def docker_engine():
    if not images.engine_runs():
        if os.environ.get("CI"):
            pytest.fail(images.NO_ENGINE, pytrace=False)
        pytest.skip(images.NO_ENGINE)


@pytest.fixture(scope="session")
def image(docker_engine):
    """The name of an image that has all that the sandbox needs."""
    return images.full()


@pytest.fixture(scope="session")
def bare_image(docker_engine):
    """The name of a Debian image with no Python, git or ripgrep."""
    return images.bare()
