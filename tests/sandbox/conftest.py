import pytest

from tests.sandbox.driver import started


@pytest.fixture(scope="module")
def shared(image, tmp_path_factory):
    with started(image, tmp_path_factory.mktemp("home")) as driver:
        yield driver


@pytest.fixture
def box(shared):
    """The module's container, with an empty workspace."""
    shared.wipe()
    return shared
