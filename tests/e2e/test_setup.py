"""Bad input, `doctor` and `demo`."""

import socket

from tests.e2e.helpers import sentence
from tests.support.model_server import bash
from tests.support.project import KEY


def test_bad_flags_are_refused_before_anything_starts(project):
    del project.env["LLM_API_KEY"]
    for options, words in [
        ({"flags": ["--model", "deepseek/x"]}, "DEEPSEEK_API_KEY"),
        ({"flags": ["--model", "deepsek/x"]}, "did you mean 'deepseek'"),
        ({"flags": ["--repo", "missing"]}, "missing does not exist"),
        ({"flags": ["--repo", "README.md"]}, "not a folder"),
        ({"prompt": " "}, "prompt is empty"),
        ({"prompt": "-", "stdin": "x" * (9 << 20)}, "8 MiB"),
    ]:
        run = project.run(**options).expect(2)
        assert words in sentence(run) and run.stdout == "" and run.server.requests == []
    assert "read-only" in project.run(mode="free").expect(2).stderr
    assert not (project.home / "sessions").exists()


def test_without_an_engine_nothing_runs_on_the_host(project):
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/none"
    project.env.pop("DOCKER_CONTEXT", None)
    run = project.run(bash("touch a")).expect(7, "sandbox_error")
    assert "Docker" in sentence(run) and run.server.requests == [] and not project.has("a")
    assert "FAIL sandbox" in project.cli("doctor").expect(7).stdout
    assert "Docker" in sentence(project.cli("demo").expect(7))


def test_a_missing_image_is_named(project):
    # Its registry is a server of the test's own, which has no images.
    missing = project.serve().url.removeprefix("http://").replace("/v1", "/missing:1")
    for image in (missing, "Not An Image"):
        run = project.run(flags=["--image", image]).expect(7, "sandbox_error")
        assert image in sentence(run) and "--image" in sentence(run) and run.server.requests == []
    assert project.volumes() == []


def test_a_refused_connection_names_the_address(project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        run = project.run(flags=["--base-url", f"http://{address}/v1"]).expect(6, "model_error")
    assert address in sentence(run) and "--base-url" in sentence(run)


def test_doctor_tries_a_real_container_and_leaves_nothing(project):
    run = project.cli("doctor", "--model", "openai-compatible/test", "--base-url", project.serve().url).expect(0)
    rows = [line.split()[:2] for line in run.stdout.splitlines()]
    assert rows == [["ok", subject] for subject in ("git", "state", "model", "engine", "image", "sandbox")]
    assert KEY not in run.stdout and project.containers() == project.volumes() == []


def test_the_demo_needs_no_key_and_leaves_nothing(project):
    del project.env["LLM_API_KEY"]
    run = project.cli("demo").expect(0)
    assert "scripted" in run.stderr and run.stderr.index("FAILED") < run.stderr.index("│ OK")
    assert "both tests pass" in run.stdout and "stats.py" in run.stderr
    assert project.git("status", "--porcelain") == "" and project.containers() == project.volumes() == []
