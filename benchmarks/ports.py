"""A server in the sandbox, reached through a published port."""

import shlex
import signal
import socket
import sys
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import agents, cache
from benchmarks.bench import Bench
from benchmarks.model import Call, bash
from benchmarks.processes import require, run
from benchmarks.table import Row, duration, verdict

_PORT = 8123
_SERVER = f"""
import http.server
class Bytes(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        for _ in range(int(self.path[1:])):
            self.wfile.write(BLOCK)
    def log_message(self, *_):
        pass
BLOCK = bytes(10**6)
http.server.HTTPServer(("127.0.0.1", {_PORT}), Bytes).serve_forever()
"""
# Prints the median seconds of a request on a new connection, and then megabytes a second.
_CLIENT = """
import socket, statistics, sys, time
def fetch(megabytes):
    buffer, start = bytearray(2**20), time.perf_counter()
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as peer:
        peer.sendall(b"GET /%d HTTP/1.0\\r\\n\\r\\n" % megabytes)
        assert sum(iter(lambda: peer.recv_into(buffer), 0)) > megabytes * 10**6
    return time.perf_counter() - start
print(statistics.median(fetch(0) for _ in range(200)), int(sys.argv[2]) / fetch(int(sys.argv[2])))
"""


def published(bench: Bench) -> Iterator[Row]:
    latency, speed, floor_latency, floor_speed = map(
        median, zip(*(_round(bench) for _ in bench.rounds(3)), strict=True)
    )
    floor = "from inside the sandbox"
    yield Row(
        f"A {bench.sizes.megabytes} MB download from a published port",
        f"{speed:,.0f} MB/s",
        floor=f"{floor_speed:,.0f} MB/s, {floor}",
        ratio=f"{speed / floor_speed:.3g}",
        target="≥ 100 MB/s",
        verdict=verdict(speed >= 100),
    )
    yield Row(
        "A request to it, on a new connection",
        duration(latency),
        floor=f"{duration(floor_latency)}, {floor}",
        target="adds < 5 ms",
        verdict=verdict(latency - floor_latency < 0.005),
    )


def _round(bench: Bench) -> list[float]:
    """The client's figures on the host, then those in the sandbox."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    megabytes = str(bench.sizes.megabytes)
    calls = [
        Call("bash", {"command": shlex.join(["python3", "-c", _SERVER]), "background": True}),
        Call("job", {"id": 1, "action": "wait", "port": _PORT}),
        bash(shlex.join(["python3", "-c", _CLIENT, str(_PORT), megabytes])),
        bash("sleep 100"),
    ]
    with agents.start_box(bench, cache.repo(bench.sizes.small_repo), calls, "--publish", f"{port}:{_PORT}") as session:
        deadline = time.monotonic() + 120
        while len(session.model.exchanges) < len(calls):
            require(time.monotonic() < deadline, "The server did not come up.")
            time.sleep(0.1)
        outside = run(sys.executable, "-c", _CLIENT, str(port), megabytes, env=bench.env)
        session.process.signal(signal.SIGINT)
        session.process.finish(expected=130)
        inside = session.events("call_finished")[2]["text"]
    bench.engine.sweep()
    return [float(figure) for figure in f"{outside} {inside}".split()]
