"""A download through the sandbox's proxy, from a server on the runner's loopback."""

import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import agents, cache
from benchmarks.bench import Bench
from benchmarks.model import Call, Handler, bash, serving
from benchmarks.processes import require, run
from benchmarks.table import Row, duration, verdict

_ENDLESS = 10**6  # megabytes
_UNDER_WAY = 20  # megabytes
_AT_ONCE = 1  # second

# Prints megabytes a second. It is Python because every sandbox image has that.
_CLIENT = """
import sys, time, urllib.request
buffer, size, opener = bytearray(2**20), 0, urllib.request.build_opener()
start = time.perf_counter()
response = opener.open(sys.argv[1])
for count in iter(lambda: response.readinto(buffer), 0):
    size += count
assert size == int(response.headers["Content-Length"])
print(size / 1e6 / (time.perf_counter() - start))
"""


class _Origin:
    def __init__(self) -> None:
        self.under_way, self.dropped = threading.Event(), threading.Event()
        self.dropped_at = 0.0


class _Megabytes(Handler):
    def do_GET(self) -> None:
        origin: _Origin = self.server.owner
        count, block = int(self.path[1:]), bytes(10**6)
        self.send_response(200)
        self.send_header("Content-Length", str(count * len(block)))
        self.end_headers()
        try:
            for sent in range(count):
                self.wfile.write(block)
                if sent == _UNDER_WAY:
                    origin.under_way.set()
        except ConnectionError:
            origin.dropped_at = time.perf_counter()
            origin.dropped.set()


def download(bench: Bench) -> Iterator[Row]:
    rounds = []
    for _ in bench.rounds(3):
        with serving(_Megabytes, _Origin()) as port:
            rounds.append((_through_proxy(bench, port), _through_relay(bench, port), *_interrupt(bench)))
        bench.engine.sweep()
    ours, floor, dropped, exited = map(median, zip(*rounds, strict=True))
    yield Row(
        f"A {bench.sizes.megabytes} MB download through the proxy",
        f"{ours:,.0f} MB/s",
        floor=f"{floor:,.0f} MB/s, a Python relay",
        ratio=f"{ours / floor:.3g}",
        target="≥ 100 MB/s, or ratio ≥ 0.5",
        verdict=verdict(ours >= min(100, floor / 2)),
    )
    for what, delay in (("the download stops", dropped), ("the runner exits", exited)):
        yield Row(
            f"From Ctrl-C until {what}", duration(delay), "", "", "", f"≤ {_AT_ONCE} s", verdict(delay <= _AT_ONCE)
        )


def _fetch(port: int, megabytes: int) -> tuple[list[Call], str, str]:
    """The calls, then the flag that allows them."""
    host = f"host.docker.internal:{port}"
    command = shlex.join(["python3", "-c", _CLIENT, f"http://{host}/{megabytes}"])
    return [bash(command)], "--allow", f"net({host})"


def _through_proxy(bench: Bench, port: int) -> float:
    session = agents.box(bench, cache.repo(bench.sizes.small_repo), *_fetch(port, bench.sizes.megabytes))
    return float(session.events("call_finished")[0]["text"])


def _through_relay(bench: Bench, port: int) -> float:
    command = [sys.executable, "-I", Path(__file__).with_name("relay.py"), str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as relay:
        try:
            url = f"http://127.0.0.1:{int(relay.stdout.readline())}/{bench.sizes.megabytes}"
            return float(run(sys.executable, "-c", _CLIENT, url, env=bench.env))
        finally:
            relay.kill()


def _interrupt(bench: Bench) -> tuple[float, float]:
    """The seconds until the server loses the connection, and until the runner has exited."""
    origin, repo = _Origin(), cache.repo(bench.sizes.small_repo)
    with serving(_Megabytes, origin) as port, agents.start_box(bench, repo, *_fetch(port, _ENDLESS)) as session:
        require(origin.under_way.wait(60) and not origin.dropped.is_set(), "The download did not get under way.")
        pressed = time.perf_counter()
        session.process.signal(signal.SIGINT)
        exited = session.process.finish(expected=130)
        require(origin.dropped.wait(60), "The download outlived the runner.")
    return origin.dropped_at - pressed, exited - pressed
