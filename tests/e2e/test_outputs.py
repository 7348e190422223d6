"""Large outputs, and calls that could hang."""

import re
from pathlib import Path

import pytest

from tests.support.model_server import Answer, after, bash, call, say


def saved(seen):
    return re.search(r"/outputs/[\w.-]+\w", seen.results[0])[0]


def test_a_large_output_is_previewed_then_paged_and_searched_even_in_one_line(project):
    run = project.run(
        bash("seq 100000; printf '%0500000dNEEDLE%0500000d\\n' 0 0; echo last; exit 3"),
        lambda seen: call("read", path=saved(seen), offset=50_000, limit=2),
        lambda seen: call("grep", path=saved(seen), pattern="NEEDLE"),
        lambda seen: call("read", path=saved(seen), offset=100_001, column=499_990),
        bash("ls /outputs | wc -l"),
        sum((bash("seq 100000") for _ in range(10)), Answer()),
        flags=["--context-window", 8000],
    ).expect(0)
    preview, page, found, within, listing, *many = run.server.results
    assert "1,588,907 bytes" in preview and "\n1\n2\n" in preview and preview.endswith("last\n[exit code 3]")
    assert "50001" in page and "NEEDLE" in found and "NEEDLE" in within and listing == "1"
    assert max(len(text.encode()) for text in run.server.results) <= 4000
    assert len("".join(many).encode()) <= 16_000 and all("/outputs/" in text for text in many)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="The peak is read from /proc.")
def test_the_runner_stays_small_while_a_command_prints_500_mb(project):
    peaks = []

    def measure():
        peaks.append(int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{run.process.pid}/status").read_text())[1]))

    run = project.start(bash("yes 0123456789 | head -c 500000000"), after(measure, say("Done.")))
    run.expect(0)
    assert "500,000,000 bytes" in run.server.results[0] and peaks[0] * 1024 < 120e6
    assert (project.home / "sessions" / run.session / "events.jsonl").stat().st_size < 200_000


def test_timeouts_background_processes_and_pipes_do_not_hang_the_turn(project):
    run = project.run(
        bash("echo before; sleep 999", timeout="0.5"),
        bash("mkfifo pipe; sleep 999 & echo started"),
        call("read", path="pipe") + call("read", path="/dev/zero") + call("read", path="/bin/bash"),
    ).expect(0)
    late, started, *unreadable = run.server.results
    assert late.startswith("before") and "timed out" in late and started.startswith("started")
    assert [len(text) < 500 for text in unreadable] == [True] * 3 and not project.has("pipe")
