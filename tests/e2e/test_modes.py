"""The four modes, and the approval prompt."""

from tests.support.model_server import bash, call, say

EDIT = call("edit", path="README.md", old_string="scratch", new_string="real")


def answer(run, line):
    """Answers the next question, and returns what was shown since the last one."""
    run.child.expect(r"Allow[^\n]*: $")
    shown = run.child.before
    run.child.sendline(line)
    return shown


def plain_terminal(project, *answers, **options):
    project.env |= {"TERM": "dumb", "COLUMNS": "80"}
    return project.terminal(*answers, **options)


def test_read_only_offers_no_writing_and_a_command_cannot_write(project):
    script = call("write", path="a", content="x"), bash("touch b"), bash("git log --format=%s; cat README.md")
    run = project.run(*script, mode="read-only").expect(0, "completed")
    assert run.server.requests[0].tools == ["bash", "job", "read", "grep", "glob", "delegate"]
    write, touch, look = run.server.results
    assert "denied" in write and "Read-only file system" in touch and look == "Add files\n# A scratch project"
    assert [denial["tool"] for denial in run.result["denials"]] == ["write"]
    assert run.result["changed_files"] == [] and project.git("status", "--porcelain") == ""


def test_the_default_mode_reads_freely_and_is_blocked_without_a_terminal(project):
    reads = call("read", path="README.md") + call("grep", pattern="scratch") + call("glob", pattern="*.md")
    run = project.run(reads, EDIT, bash("touch a"), say("Stuck."), mode=None, stdin="y\ny\n").expect(3, "blocked")
    assert ["denied" in text for text in run.server.results] == [False, False, False, True, True]
    assert [(d["tool"], d["target"]) for d in run.result["denials"]] == [("edit", "README.md"), ("bash", "touch a")]
    assert run.result["text"] == "Stuck." and "--allow" in run.result["error"]
    assert project.git("status", "--porcelain") == ""


def test_approval_shows_the_whole_command_or_the_diff_and_obeys_the_answer(project):
    words = [f"word{number}" for number in range(300)]
    script = bash(f"echo {' '.join(words)}\ntouch yes"), EDIT, bash("touch no # \x1b[2K\r[red]x"), bash("touch eof")
    run = plain_terminal(project, *script)
    assert {*words, "touch", "yes"} <= set(answer(run, "").split())
    run.child.send("y")  # Enter alone was no answer
    diff = answer(run, "Y")
    assert "README.md" in diff and "-# A scratch project" in diff and "+# A real project" in diff
    assert r"touch no # \x1b[2K\r[red]x" in answer(run, "n use make")
    run.child.expect("Allow")
    run.child.sendeof()
    run.expect(0)
    assert "denied" in run.server.results[2] and "use make" in run.server.results[2]
    assert "denied" in run.server.results[3] and "\x1b[2K" not in run.stdout
    assert project.git("status", "--porcelain") == " M README.md\n?? yes\n"


def test_ctrl_c_at_the_prompt_runs_nothing(project):
    run = plain_terminal(project, bash("touch a"))
    run.child.expect("Allow")
    run.child.sendintr()
    run.expect(130)
    assert "never started" in run.stdout
    assert not project.has("a") and project.containers() == []


def test_the_diff_of_a_new_file_removes_nothing(project):
    run = plain_terminal(project, call("write", path="new.txt", content="one\ntwo"))
    rows = [line.removeprefix("│ ") for line in answer(run, "y").splitlines() if line.startswith("│")]
    run.expect(0)
    assert [row for row in rows if row.startswith(("+", "-"))] == ["+one", "+two"]


def test_a_long_diff_is_folded_and_then_shown_whole(project):
    content = "".join(f"line{number}\n" for number in range(6000))
    run = plain_terminal(project, call("write", path="big", content=content))
    assert "5,961 more lines" in answer(run, "v")
    assert answer(run, "n").count("+line") == 6000
