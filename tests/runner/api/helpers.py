"""Finds and kills what a test's own state folder has on the Docker engine."""

from tests.support.images import docker


def containers(home):
    return docker("ps", "-aq", "--filter", f"label=agent-box.home={home}").split()


def leftovers(home):
    return containers(home) + docker("volume", "ls", "-q", "--filter", f"label=agent-box.home={home}").split()


def kill(home):
    docker("kill", *containers(home))
