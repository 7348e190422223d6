"""A scratch git repo in which tests run the installed `agent-box` command against a scripted model.

    def test_a_fix_lands(project):
        project.commit({"a.txt": "old"})
        run = project.run(bash("echo new > a.txt"), say("Fixed."), flags=["--max-steps", 5]).expect(0)
        assert run.result["changed_files"] == ["a.txt"] and project.read("a.txt") == "new\\n"
        assert run.server.results == [...]  # what the model was told

    run = project.start(stalled(say("Hm")))      # in the background; then run.process.terminate(), run.wait()
    run = project.terminal(bash("touch x"))      # under pexpect: run.child.expect("Allow"), run.child.sendline("y")
    project.cli("doctor").expect(0)              # any command, with no model

`run`, `start` and `terminal` take a script (see `model_server`) and the options of `Project.arguments`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import docker
import pexpect
import pytest

from tests.support.model_server import ModelServer

COMMAND = str(Path(sys.executable).with_name("agent-box"))
KEY = "test-key-5d1e8b20"
PATIENCE = 480  # seconds after which a command counts as hung. It may build an image while other tests do
_REMOVAL_SECONDS = 60

_DROPPED_VARIABLES = re.compile(
    r"(AGENT_BOX|GIT|ANTHROPIC|OPENAI|GROQ|GOOGLE|OLLAMA)_.*|.*_API_KEY|.*_PROXY|.*_COLOR|CI|GITHUB_ACTIONS",
    re.IGNORECASE,
)


class Run:
    """A command's outcome. `code`, `stdout` and `stderr` are set by `wait`."""

    def __init__(self, server):
        self.server = server
        self.code = None
        self.stdout = self.stderr = ""

    @property
    def result(self):
        """The result object of `--output json` or `jsonl`."""
        try:
            return json.loads(self.stdout)
        except ValueError:
            return self.events[-1]

    @property
    def events(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    @property
    def session(self):
        return self.result["session"]

    def expect(self, code, status=None):
        """Waits, then checks the exit code, and that nothing crashed or sent the model a bad request."""
        self.wait()
        output = f"exit {self.code}\nstdout: {self.stdout}\nstderr: {self.stderr}"
        assert not (self.server and self.server.rejected), f"{self.server.rejected}\n{output}"
        assert self.code == code, output
        assert not re.search(r"Traceback \(most recent call last\)(.|\n)*agent_box", self.stderr), output
        assert status is None or self.result["status"] == status, output
        return self


class PipedRun(Run):
    def __init__(self, server, arguments, cwd, env, stdin):
        super().__init__(server)
        # Files, unlike pipes, never make a background command wait for a reader.
        self._files = source, out, err = [tempfile.TemporaryFile() for _ in range(3)]  # noqa: SIM115
        source.write(stdin.encode() if isinstance(stdin, str) else stdin)
        source.seek(0)
        self.process = subprocess.Popen(
            [COMMAND, *arguments], cwd=cwd, env=env, stdin=source, stdout=out, stderr=err, start_new_session=True
        )

    def wait(self):
        self.code = self.process.wait(PATIENCE)
        for file in self._files:
            file.seek(0)
        self.stdout, self.stderr = (file.read().decode() for file in self._files[1:])
        return self

    def close(self):
        self.process.kill()
        self.process.wait()
        for file in self._files:
            file.close()


class TerminalRun(Run):
    """`stdout` and `stderr` both hold all that the terminal has shown so far."""

    def __init__(self, server, arguments, cwd, env):
        super().__init__(server)
        self.child = pexpect.spawn(
            COMMAND, arguments, cwd=cwd, env=env, timeout=PATIENCE / 4, encoding="utf-8", dimensions=(50, 200)
        )
        self.child.logfile_read = self

    def write(self, text):
        self.stdout = self.stderr = self.stdout + text

    def flush(self):
        """pexpect calls this on its log."""

    def wait(self):
        if self.code is None:
            self.child.expect(pexpect.EOF)
            self.child.wait()
            self.code = -self.child.signalstatus if self.child.signalstatus else self.child.exitstatus
        return self

    def close(self):
        self.child.close(force=True)


class Scratch:
    """A git repo with one commit, of a README.md, and a state folder, `home`. Tests may change `env`."""

    def __init__(self, folder, image):
        self.folder = folder.resolve()
        self.repo = self.folder / "repo"
        self.home = self.folder / "state"
        self.env = {name: value for name, value in os.environ.items() if not _DROPPED_VARIABLES.fullmatch(name)}
        self.env |= {
            "AGENT_BOX_HOME": str(self.home),
            "AGENT_BOX_IMAGE": image,
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "LLM_API_KEY": KEY,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "TERM": "xterm",
            "COLUMNS": "200",
        }
        self._cleanup = ExitStack()
        self.repo.mkdir()
        self.git("init", "--initial-branch", "main")
        self.commit({"README.md": "# A scratch project\n"})

    def close(self):
        self._cleanup.close()

    def git(self, *arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(
            command, cwd=self.repo, env=self.env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def write(self, files):
        """Takes paths in the repo, each with its text or bytes."""
        for name, content in files.items():
            path = self.repo / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "Add files")

    def policy_file(self, **keys):
        """Writes a policy file outside the repo, and returns its path."""
        path = self.folder / "policy.yaml"
        path.write_text(json.dumps(keys))
        return path

    def read(self, name):
        return (self.repo / name).read_bytes().decode()

    def has(self, name):
        return os.path.lexists(self.repo / name)

    def log(self, session):
        """The events in a session's log."""
        lines = (self.home / "sessions" / session / "events.jsonl").read_bytes().splitlines()
        return [json.loads(line) for line in lines]

    def serve(self, *answers, then=None):
        return self._cleanup.enter_context(ModelServer(*answers, then=then))

    def cli(self, *arguments, stdin=""):
        return self._keep(PipedRun(None, [str(word) for word in arguments], self.repo, self.env, stdin)).wait()

    def _keep(self, run):
        return self._cleanup.enter_context(closing(run))


class Project(Scratch):
    """A scratch repo in which the `agent-box` command runs on Docker. What it leaves there is removed."""

    def close(self):
        try:
            super().close()
        finally:
            self._remove_from_docker()

    def policy(self, **keys):
        """The flags for a policy file outside the repo."""
        return ["--policy", self.policy_file(**keys)]

    def arguments(self, server, prompt="Do the task.", command=("run",), mode="auto", output="json", flags=()):
        """None leaves out the prompt, the mode or the output. `flags` come last, so they win."""
        words = [*command, *([] if prompt is None else [prompt])]
        options = {"--model": "openai-compatible/test", "--base-url": server.url, "--mode": mode, "--output": output}
        for flag, value in options.items():
            words += [flag, value] if value else []
        return [str(word) for word in (*words, *flags)]

    def run(self, *answers, **options):
        return self.start(*answers, **options).wait()

    def resume(self, session, *answers, prompt="Go on.", **options):
        return self.run(*answers, command=("resume", session), prompt=prompt, **options)

    def replay(self, name, *flags):
        return self.cli("replay", name, "--output", "json", *flags)

    def start(self, *answers, then=None, stdin="", **options):
        server = self.serve(*answers, then=then)
        return self._keep(PipedRun(server, self.arguments(server, **options), self.repo, self.env, stdin))

    def terminal(self, *answers, then=None, mode="ask", output="text", **options):
        server = self.serve(*answers, then=then)
        arguments = self.arguments(server, mode=mode, output=output, **options)
        return self._keep(TerminalRun(server, arguments, self.repo, self.env))

    def containers(self):
        """The ids of the containers that carry this state folder's label, running or not.

        One that has ended is given time to remove itself.
        """
        deadline = time.monotonic() + _REMOVAL_SECONDS
        with closing(_engine()) as engine:
            while True:
                listed = engine.containers(all=True, filters=self._label)
                ending = any(container["State"] in ("exited", "removing", "dead") for container in listed)
                if not ending or time.monotonic() > deadline:
                    return [container["Id"] for container in listed]
                time.sleep(0.05)

    def volumes(self):
        with closing(_engine()) as engine:
            return [volume["Name"] for volume in engine.volumes(filters=self._label)["Volumes"] or ()]

    @property
    def _label(self):
        return {"label": f"agent-box.home={self.home}"}

    def _remove_from_docker(self):
        with closing(_engine()) as engine:
            for container in self.containers():
                with suppress(docker.errors.NotFound):
                    try:
                        engine.remove_container(container, force=True)
                    except docker.errors.APIError as error:
                        if error.status_code != 409:
                            raise
                        # It is already removing itself, and holds its volumes until it is gone.
                        engine.wait(container, timeout=PATIENCE, condition="removed")
            for volume in self.volumes():
                with suppress(docker.errors.NotFound):
                    engine.remove_volume(volume, force=True)


def _engine():
    return docker.from_env(timeout=PATIENCE).api


@pytest.fixture
def project(tmp_path, image):
    with closing(Project(tmp_path, image)) as scratch:
        yield scratch
