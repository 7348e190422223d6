import pytest

from agent_box.runner.tools.host_folder import HostFolder


@pytest.mark.parametrize(
    ("repo", "path", "leads_to"),
    [
        ("/home/ann/app", "/home/ann/app/src/a.py", "/workspace/src/a.py"),
        ("/home/ann/app", "/home/ann//app/./a", "/workspace/a"),
        ("/home/ann/app", "/home/ann/app/", "/workspace"),
        ("/home/ann/app", "/home/ann/app2/a", None),
        ("/home/ann/app", "home/ann/app/a", None),
        ("/tmp/app", "/tmp/app/a", "/workspace/a"),
        ("/tmp", "/tmp/scratch", None),
        ("/", "/outputs/job1.txt", None),
        ("/workspace/app", "/workspace/app/__init__.py", None),
    ],
)
def test_where_a_path_leads(repo, path, leads_to):
    assert HostFolder(repo).in_sandbox(path) == (leads_to or path)


@pytest.mark.parametrize(
    ("command", "named"),
    [("cd /app && ls", True), ("cat '/app/a'", True), ("ls /app2 /workspace/app ./app", False), ("ls", False)],
)
def test_a_command_that_names_it_gets_a_hint(command, named):
    assert bool(HostFolder("/app").hints(command)) == named
