"""An `Engine` that lives wholly in memory, so that the runner's core can be tested without Docker.

It speaks the real frame protocol, so everything on the host's side of the channel is the real code. Nothing runs on
the host: commands go to a tiny interpreter. `tests/sandbox/engines/test_fake.py` compares it with Docker.

    engine.py      containers and volumes
    connection.py  frames and streams
    guest.py       the operations that the host asks for
    tracker.py     which files changed
    disk.py        the files
    shell.py       command lines
    programs.py    the commands that the shell knows
"""

from tests.support.fake_engine.engine import FakeEngine

__all__ = ["FakeEngine"]
