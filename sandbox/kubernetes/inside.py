"""Runs in a pod, on the image's Python. Others may read a pod's log, so nothing here prints to it.

A sandbox's PID 1 waits at its door, a socket that only it and the relay's container have mounted. The relay, started
by an exec, hands its own streams through. PID 1 then removes the door and becomes the guest. An attach would need no
relay, but its output, which holds source code, would be copied to the pod's log.
"""

import array
import contextlib
import json
import os
import select
import shutil
import socket
import sys
import time

DOOR = "/run/agent-box"
DOORS = "/doors"
DATA = "/data"
READY = b"+"
MISSING = b"-"
IDLE_SECONDS = 30
PORT = 8080


def prepare(passwd: str, group: str, *more_folders: str) -> None:
    """Makes folders that the user owns, which a volume's root is not, and the accounts with that user added."""
    for folder in ("workspace", "outputs", "home"):
        os.makedirs(f"{DATA}/{folder}", exist_ok=True)
        os.chmod(f"{DATA}/{folder}", 0o755)
    for folder in more_folders:  # whose modes are the services' own business
        os.makedirs(f"{DATA}/{folder}", exist_ok=True)
    for table, entry in (("passwd", passwd), ("group", group)):
        name, _, number = entry.encode().split(b":")[:3]
        rows = []
        with contextlib.suppress(FileNotFoundError), open(f"/etc/{table}", "rb") as old:
            rows = [line.split(b":") for line in old.read().splitlines() if line]
        kept = [b":".join(row) for row in rows if row[0] != name and row[2:3] != [number]]
        with open(f"{DATA}/{table}", "wb") as new:
            new.write(b"\n".join([*kept, entry.encode(), b""]))


def wait(patience: float) -> None:
    """Waits for a relay, then becomes the guest. Exits if none comes, so that no pod outlives its runner."""
    door = socket.socket(socket.AF_UNIX)
    door.bind(f"{DOOR}/socket")
    door.listen(1)
    deadline = time.monotonic() + patience
    seen = os.stat(DOOR).st_mtime
    while not select.select([door], [], [], 1)[0]:
        beat = os.stat(DOOR).st_mtime
        if beat != seen:
            deadline = time.monotonic() + IDLE_SECONDS
            seen = beat
        if time.monotonic() > deadline:
            return
    caller = door.accept()[0]
    door.close()
    os.unlink(f"{DOOR}/socket")
    streams = array.array("i")
    streams.frombytes(caller.recvmsg(1, socket.CMSG_SPACE(3 * streams.itemsize))[1][0][2])
    command = json.load(caller.makefile("rb"))
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    found = shutil.which(command[0])
    os.write(1, READY if found else MISSING)
    if found:
        os.execv(found, command)


def relay(container: str, command: "list[str]") -> None:
    """Keeps the exec open for as long as the guest lives. It is in another container, where no command can kill it."""
    errors, sink = os.pipe()
    with socket.socket(socket.AF_UNIX) as door:
        deadline = time.monotonic() + IDLE_SECONDS
        while door.connect_ex(f"{DOORS}/{container}/socket"):
            if time.monotonic() > deadline:
                sys.exit("its container does not answer")
            time.sleep(0.02)
        door.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [0, 1, sink]))])
        door.sendall(json.dumps(command).encode())
    os.close(sink)
    while True:
        for name in os.listdir(DOORS):
            os.utime(f"{DOORS}/{name}")
        if select.select([errors], [], [], 2)[0] and not os.write(2, os.read(errors, 4096)):
            return


def witness(seconds: float) -> None:
    """Listens on a port for `probe`. The kernel answers for it."""
    with socket.socket(socket.AF_INET6 if ":" in os.environ["POD_IP"] else socket.AF_INET) as server:
        server.bind((os.environ["POD_IP"], PORT))
        server.listen(128)
        time.sleep(seconds)


def probe(address: str, settles_on: str) -> None:
    """Prints whether the witness is reached or blocked.

    It keeps trying: a new policy takes a moment to hold, and a new witness to listen. Nor is one lost packet a sign of
    a policy.
    """
    began = time.monotonic()
    last_reached = began
    outcome = ""
    while outcome != settles_on and (not outcome or time.monotonic() < began + 4):
        try:
            socket.create_connection((address, PORT), timeout=1).close()
            outcome = "reached"
            last_reached = time.monotonic()
        except OSError:
            outcome = "blocked" if time.monotonic() > last_reached + 3 else ""
        time.sleep(0 if outcome == settles_on else 0.25)
    print(outcome)


if __name__ == "__main__":
    globals()[sys.argv[1]](*json.loads(sys.argv[2]))
