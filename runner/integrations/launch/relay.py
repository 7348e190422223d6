"""The MCP server as a launched agent sees it: joins standard input and output to the launcher's socket.

It is run by its path, so it imports only the standard library. The session lives in the launcher, which outlasts the
agent: an agent gives its servers too little time to deliver changes, and too little of the environment to find Docker.
"""

import contextlib
import os
import socket
import sys
import threading
import time
from pathlib import Path

WAIT = "--wait"  # as the last argument: relay nothing, but wait until the agent has the tools
_WAIT_SECONDS = 10
_TAKING_IN_SECONDS = 0.3  # for the agent, from the list's arrival
_BYTES = 1 << 16


def relay(address: str) -> None:
    """Copies both ways until the launcher hangs up, which it does once standard input has ended."""
    with socket.socket(socket.AF_UNIX) as launcher, contextlib.suppress(ConnectionError, KeyboardInterrupt):
        launcher.connect(address)
        threading.Thread(target=_send_input, args=(launcher,), daemon=True).start()
        while data := launcher.recv(_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            if b'"inputSchema"' in data:
                Path(f"{address}.listed").touch()


def wait_for_tools(address: str) -> None:
    """Waits, but not for long, until a relay has passed on a list of tools."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while not Path(f"{address}.listed").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    time.sleep(_TAKING_IN_SECONDS)


def _send_input(launcher: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, _BYTES):
            launcher.sendall(data)
        launcher.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    (wait_for_tools if sys.argv[-1] == WAIT else relay)(sys.argv[1])
