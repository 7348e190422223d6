"""The fake engine does as Docker does, and refuses what it can't imitate."""

import pytest

from tests.support.model_server import bash, call

FILES = {".gitignore": "*.log\n", "src/a.txt": "one\ntwo\nthree\n", "old/gone": "x"}
SCRIPT = (
    bash("echo 'a  b' \"$HOME\" x${UNSET}y ~/z; echo -n bare; echo warned >&2\nfalse || echo or; false && echo no"),
    bash("touch new; echo 1 > n; echo 2 >> n; cp n ~/n; cat n ~/n absent; exit 3; echo never"),
    bash("mkdir d; mkdir d; mkdir -p d/e/f; touch no/x; echo x > no/y; rm d; rm absent 2>/dev/null; ls absent"),
    bash("cd ./d && touch e/f/g ../ignored.log && ls ../src && test -e e && test -e x"),
    bash("rm -r old; echo file > old; mkdir node_modules; touch node_modules/m /tmp/t; ls; ls n"),
    bash("seq 3 9 | tail -n 3 | tail -c 4; tail -n 1 src/a.txt; true"),
    bash("seq 50000") + bash("ls /outputs"),
    call("read", path="/outputs/step7-1.txt", offset=4000, limit=2),
    bash("echo before; sleep 600", timeout=0.5),
    bash("echo job; exit 2", background=True) + call("job", id=1, action="wait"),
    call("read", path="src/../src/a.txt") + call("read", path="new") + call("read", path="src"),
    call("read", path="zzz") + call("write", path="deep/er/b", content="b") + call("write", path="n", content="3"),
    call("edit", path="src/a.txt", old_string="two", new_string="2"),
    call("edit", path="src/a.txt", old_string="four", new_string="4"),
    bash("touch locked fine; echo x > denied.log") + bash("ls"),
)
READ_ONLY = bash("touch a; echo x > n; rm new; mkdir b; touch ~/b; cat ~/n; ls /tmp; ls ~")
DENY = ["edit(locked)", "edit(denied.log)"]


def story(scratch, session):
    """What the log says of each call and each change."""
    kinds = ("call_finished", "files_changed", "applied")
    events = [event for event in scratch.log(session) if event["type"] in kinds]
    return [{key: value for key, value in event.items() if key not in ("time", "seq")} for event in events]


def test_a_session_goes_the_same_on_the_fake_as_on_docker(project, core):
    project.commit(FILES)
    real = project.run(*SCRIPT, flags=[word for rule in DENY for word in ("--deny", rule)]).expect(0)
    project.resume(real.session, READ_ONLY, mode="read-only").expect(0)
    core.commit(FILES)
    fake = core.run(*SCRIPT, deny=DENY).expect("completed")
    core.resume(fake.session, READ_ONLY, mode="read-only").expect("completed")
    assert len(real.server.results) > len(SCRIPT)
    assert story(core, fake.session) == story(project, real.session)
    assert core.git("status", "--porcelain") == project.git("status", "--porcelain")


@pytest.mark.parametrize(
    "answer",
    [
        *map(bash, ["git log", "echo $(id)", "ls *", "ls -l", "true &", "cat /etc/hosts", "seq", "echo `id`", "a=b"]),
        call("grep", pattern="x"),
    ],
)
def test_what_the_fake_does_not_know_fails_the_test(core, answer):
    with pytest.raises(AssertionError, match="The fake engine can't do this"):
        core.run(answer)
