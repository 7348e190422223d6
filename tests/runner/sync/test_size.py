import pytest

from agent_box.runner.sync.size import Size, size_of
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry


@pytest.mark.parametrize(
    ("before", "after", "size"),
    [
        (b"a\nb\nc\n", b"a\nbee\nc\n", Size(2, 1, 4)),
        (None, b"", Size(0, 1, 0)),
        (b"a\nb\n", None, Size(2, 1, 2)),
        (b"-- a\n", b"++ b\ndiff --git\n@@\n", Size(4, 1, 20)),  # lines that look like a patch's own
        (None, b"\0" * 801, Size(11, 1, 801)),
        (b"\0" * 80, b"text\n", Size(2, 1, 85)),
    ],
)
def test_a_change_is_measured_in_lines_files_and_bytes(tmp_path, before, after, size):
    with Store(tmp_path) as store:
        sides = (None if data is None else Entry("file", store.put(data), len(data)) for data in (before, after))
        assert size_of(store, [Change("a", *sides)]) == size


def test_a_change_of_mode_has_no_lines(tmp_path):
    with Store(tmp_path) as store:
        digests = {"binary": store.put(b"\0\0"), "text": store.put(b"a\n")}
        changes = [Change(name, Entry("file", each, 2), Entry("executable", each, 2)) for name, each in digests.items()]
        assert size_of(store, changes) == Size(0, 2, 0)
