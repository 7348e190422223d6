import asyncio

import pytest

from agent_box.sandbox.container import Capture
from agent_box.sandbox.engine import Caps
from agent_box.sandbox.errors import GuestError
from tests.sandbox.driver import started

SLEEPERS = "grep -hzx '[89]0[1-6]' /proc/[0-9]*/cmdline 2>/dev/null | xargs -0n1 | sort"
ESCAPES = """
sleep {n}1 &
setsid sleep {n}2 &
( (sleep {n}3 &) & )
(setsid env -i sleep {n}4 &)
(trap '' TERM HUP; nohup sleep {n}5 >/dev/null 2>&1 &)
(set -m; sleep {n}6 &)
until [ $({sleepers} | grep -c ^{n}) = 6 ]; do :; done
"""
DAEMONS = [f"80{i}" for i in range(1, 7)]


def escapes(n):
    return ESCAPES.format(n=n, sleepers=SLEEPERS)


@pytest.fixture(scope="module")
def small(image, tmp_path_factory):
    caps = Caps(memory_bytes=200 << 20, cpus=1, pids=64)
    env = {"PATH": "/opt/x:${PATH}:$PATH_NOT_SET/y", "MINE": "$HOME/z"}
    with started(image, tmp_path_factory.mktemp("home"), caps=caps, env=env) as driver:
        yield driver


def test_output_and_exit_codes(box):
    done = box.bash(r"echo a; echo b > /dev/stderr; echo c > /dev/stdout; cat; printf '\377\20\21'; exit 3")
    assert (done.output.head, done.output.lines, done.exit_code) == (b"a\nb\nc\n\xff\x10\x11", 4, 3)
    assert box.bash("kill -TERM $$").exit_code == 143
    assert box.sh("yes | head -1") == "y\n"


def test_a_long_command_runs_and_a_nul_is_refused(box):
    assert box.sh(f"x={'a' * 300_000}; echo ${{#x}}") == "300000\n"
    with pytest.raises(GuestError, match="NUL"):
        box.bash("echo \0")


def test_a_call_ends_with_its_shell_and_its_daemon_may_go_on_printing(box):
    assert box.sh("(until [ -e go ]; do sleep .01; done; seq 500000 && touch done) & echo left") == "left\n"
    assert box.sh("touch go; until [ -e done ]; do sleep .01; done") == ""


def test_a_timeout_kills_the_tree_keeps_the_output_and_spares_earlier_daemons(box):
    box.sh(escapes(80))
    done = box.bash(escapes(90) + "echo ready; exec >&- 2>&-; sleep 99", timeout=3)
    assert (done.timed_out, done.exit_code, done.output.head) == (True, None, b"ready\n")
    assert box.sh(SLEEPERS).split() == DAEMONS


def test_cancelling_kills_the_tree_and_spares_earlier_daemons(box):
    async def cancel_when_ready():
        ready = asyncio.Event()
        command = escapes(90) + "echo ready; sleep 99"
        call = asyncio.create_task(box.container.run(command, None, Capture(), on_output=lambda _: ready.set()))
        await ready.wait()
        call.cancel()
        await asyncio.wait([call])

    box.sh(escapes(80))
    box.wait(cancel_when_ready())
    assert box.sh(SLEEPERS).split() == DAEMONS


def test_calls_and_a_large_transfer_interleave(box):
    async def together():
        waiting = box.container.run("until [ -e go ]; do sleep .01; done; wc -c < big", 60, Capture())
        files = [("big", "file", [bytes(9_000_000)]), ("go", "file", [])]
        return await asyncio.gather(waiting, box.container.put(files))

    assert box.wait(together())[0].output.head == b"9000000\n"


def test_a_long_output_is_saved_whole_up_to_the_cap(box):
    output = box.bash("seq 100000", path="/outputs/a", keep=7).output
    assert (output.head, output.tail, output.lines, output.saved) == (b"1\n2\n3\n4", b"100000\n", 100_000, True)
    box.sh("seq 100000 | cmp - /outputs/a; mkfifo /outputs/b")
    done = box.bash("yes", path="/outputs/b", cap=3_000_000)
    assert (done.output.stopped, done.exit_code, done.timed_out) == ("cap", None, False)
    assert box.sh("wc -c < /outputs/b") == "3000000\n"


def test_commands_cannot_reach_or_stop_the_guest(box):
    assert box.sh("ls /proc/self/fd").split() == ["0", "1", "2", "3"]  # the last is ls's own
    assert box.sh("for n in $(seq 0 20); do (echo junk > /proc/1/fd/$n) 2>/dev/null && echo $n; done; :") == ""
    assert box.sh("for signal in INT TERM KILL STOP HUP SEGV CHLD; do kill -$signal 1; done; echo alive") == "alive\n"
    for path in [f"/proc/self/fd/{n}" for n in range(6)] + ["/proc/self/mem", "/dev/stdout"]:
        with pytest.raises(GuestError):
            box.write(path, b"junk")


def test_variables_extend_the_defaults(small):
    path, mine = small.sh('echo "$PATH" "$MINE"').split()
    assert path.startswith("/opt/x:/workspace/.venv/bin:") and path.endswith("/bin:/y")
    assert mine == "/home/agent/z"


def test_out_of_memory_takes_the_command_and_not_the_guest(small):
    assert {small.sh("cat /proc/self/oom_score_adj & wait") for _ in range(30)} == {"1000\n"}
    done = small.bash("python3 -c 'b\"x\" * (1 << 30)'")
    assert (done.exit_code, done.out_of_memory) == (137, True)
    assert small.sh("cat /proc/1/oom_score_adj") == "0\n"


def test_a_fork_bomb_is_killed_at_its_timeout(small):
    done = small.bash("f() { f | f & wait; }; f", timeout=2)
    assert done.timed_out and done.out_of_processes
    after = small.bash("echo a | cat")
    assert (after.output.head, after.killed_strays) == (b"a\n", False)


@pytest.mark.parametrize("spare", [0, 2])
def test_a_fork_bomb_left_behind_does_not_stop_the_next_call(small, spare):
    bomb = f"""
import os, time
children = []
try:
    while True:
        children.append(os.fork() or time.sleep(999))
except OSError:
    for child in children[:{spare}]:
        os.kill(child, 9)
"""
    assert small.bash(f"python3 -c '{bomb}'").out_of_processes
    after = small.bash("echo a | cat | cat | cat | cat | cat")
    assert (after.output.head, after.killed_strays) == (b"a\n", True)
