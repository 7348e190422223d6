from agent_box import Result
from agent_box.runner.cli.batch_progress import BatchProgress


def test_an_entrys_line_names_its_branch_and_shows_its_data():
    result = Result("abc", "completed", changed_files=("a",), branch="agent-box/abc", data={"a": "\n"}, has_data=True)
    assert BatchProgress(1).line({"id": "api", **result.as_json()}).split("\n") == [
        "✓ api: completed, 1 file changed, on the branch agent-box/abc (session abc)",
        '  {"a": "\\n"}',
    ]
