import json

import pytest

from tests.e2e.helpers import logged, until
from tests.support import images
from tests.support.model_server import after, bash, call, say, stalled

SERVE = "python3 -u -m http.server 8123 --bind 127.0.0.1"
COUNTING = ["sh", "-c", f"echo start >> /data/starts; exec {SERVE} --directory /"]
STARTS = bash("curl -sS http://db:8123/data/starts")


def sidecar(project, **keys):
    return {"image": project.env["AGENT_BOX_IMAGE"], "command": COUNTING, "ready": 8123, **keys}


def services(project, **each):
    return project.policy(sandbox={"services": each})


def inspected(project):
    """The session's containers, by the last part of their names."""
    found = json.loads(images.docker("inspect", *project.containers()))
    kinds = {"keeper": "-keeper", "db": "-db-", "sandbox": ""}
    return {next(kind for kind, part in kinds.items() if part in each["Name"]): each for each in found}


def test_a_sidecar_keeps_its_data_and_its_log_through_a_resume_and_a_replay(project):
    run = project.run(
        STARTS, bash("sleep 0.2; cat /outputs/service-db.txt"), flags=services(project, db=sidecar(project))
    )
    assert run.expect(0).server.results[0] == "start" and "GET /data/starts" in run.server.results[1]
    assert "at db:8123" in run.server.requests[0].text
    until(lambda: not project.containers())
    assert project.resume(run.session, STARTS, mode="read-only").expect(0).server.results[-1] == "start\nstart"
    replay = project.replay(run.session).expect(0)
    project.cli("rm", run.session, replay.session).expect(0)
    assert project.volumes() == []


@pytest.mark.slow
def test_a_compose_file_gets_no_privilege_and_nothing_of_the_host(project):
    project.env["PASSWORD"] = "the-hosts-own"
    compose = {
        "image": project.env["AGENT_BOX_IMAGE"],
        "command": COUNTING,
        "ports": ["8124:8123"],
        "privileged": True,
        "network_mode": "host",
        "cap_add": ["SYS_ADMIN"],
        "volumes": [".:/repo", "kept:/var/kept"],
        "environment": {"A": "${PASSWORD}", "B": "${PASSWORD:-dev}"},
    }
    project.commit({"compose.yaml": json.dumps({"services": {"db": compose, "app": {"build": "."}}})})
    made = project.cli("init").expect(0)
    assert "db: " in made.stdout and "not trusted" in made.stdout
    project.run().expect(2)
    project.cli("trust").expect(0)
    seen = {}
    run = project.run(STARTS, after(lambda: seen.update(inspected(project)), say("Done."))).expect(0)
    host = seen["db"]["HostConfig"]
    assert not host["Privileged"] and "SYS_ADMIN" not in str(host["CapAdd"]) and not host["PortBindings"]
    assert host["NetworkMode"].startswith("container:") and host["Memory"] == seen["sandbox"]["HostConfig"]["Memory"]
    assert {(each["Type"], each["Destination"]) for each in seen["db"]["Mounts"]} == {
        ("volume", "/data"),
        ("volume", "/var/kept"),
    }
    assert {"A=", "B=dev"} <= set(seen["db"]["Config"]["Env"])
    assert all(word in run.stderr for word in ("`privileged`", "`network_mode`", "/repo", "PASSWORD", "(app)"))


@pytest.mark.slow
def test_no_sidecar_outlives_a_killed_runner(project):
    deaf = ["sh", "-c", f"trap '' TERM HUP; echo start >> /data/starts; setsid sleep 600 & {SERVE} --directory /"]
    run = project.start(STARTS, stalled(say("Hm")), flags=services(project, db=sidecar(project, command=deaf)))
    assert run.server.stalling.wait(120) and len(project.containers()) == 3
    run.process.kill()
    until(lambda: not project.containers())
    assert project.resume("last", STARTS).expect(0).server.results[-1] == "start\nstart"


@pytest.mark.slow
def test_services_come_back_with_a_replaced_container_and_after_a_crash(project):
    def kill(kind):
        return lambda: images.docker("kill", inspected(project)[kind]["Id"])

    third = bash("until curl -s db:8123/data/starts | sed -n 3p | grep start; do sleep 0.1; done")
    script = STARTS, after(kill("sandbox"), STARTS), after(kill("db"), third), say("Done.")
    run = project.run(*script, flags=services(project, db=sidecar(project))).expect(0)
    assert run.server.results[1].startswith("start\nstart") and run.server.results[2] == "start"
    assert "The service db exited with code 137" in run.server.requests[-1].text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"command": ["sh", "-c", "echo no-$((6*7)) >&2; exit 3"]}, ["exited with code 3", "no-42"]),
        ({"command": ["sh", "-c", "echo up; sleep 60"], "timeout": 1}, ["nothing listened on port 8123", "up"]),
        ({"ready": "test -e /nowhere", "timeout": 1}, ["not ready"]),
        ({"command": "no-such-program"}, ["no-such-program"]),
    ],
)
def test_a_sidecar_that_does_not_come_up_stops_the_run(project, keys, words):
    run = project.run(flags=services(project, db=sidecar(project, **keys))).expect(7, "sandbox_error")
    assert all(word in run.result["error"] for word in ["service db", *words]) and not run.server.requests
    until(lambda: not project.containers())


@pytest.mark.slow
def test_a_service_in_the_sandbox_is_under_the_rules_and_its_files_are_not_the_agents(project):
    web = {"command": f"touch made locked; exec {SERVE}", "ready": "curl -fs localhost:8123"}
    flags = project.policy(deny=["edit(locked)"], sandbox={"services": {"web": web}})
    run = project.run(bash("curl -s web:8123/README.md; ls; touch mine"), flags=flags).expect(0)
    assert run.server.results == ["# A scratch project\nREADME.md\nmade"] and run.result["changed_files"] == ["mine"]


@pytest.mark.slow
def test_packages_are_added_without_loss(project, full_image):
    project.env["AGENT_BOX_IMAGE"] = full_image
    project.commit({".gitignore": "built\n"})
    sandbox = {"setup": ["echo once >> ~/set-ups"], "services": {"db": sidecar(project)}}
    look = bash("tree --version | cut -c-4; cat built ~/set-ups")
    script = (
        bash("echo kept > built"),
        call("install", packages=["no-such-package-here"]),
        call("install", packages=["tree"]),
    )
    run = project.run(*script, look, STARTS, flags=project.policy(allow=["install(*)"], sandbox=sandbox)).expect(0)
    _, failed, installed, seen, starts = run.server.results
    assert "Nothing was installed" in failed and "Installed tree" in installed
    assert (seen, starts) == ("tree\nkept\nonce", "start\nstart")
    project.replay(run.session).expect(0)
    flags = project.policy(sandbox=sandbox | {"packages": ["less"]})
    again = project.resume(run.session, look, bash("less --version | head -c 4"), flags=flags).expect(0)
    assert again.server.results[-2:] == [seen, "less"] and len(logged(project, run, "set_up_finished")) == 1


@pytest.mark.slow
def test_a_service_that_the_agent_broke_locks_nobody_out(project):
    project.commit({"serve": SERVE})
    flags = services(project, web={"command": "sh serve", "ready": 8123})
    run = project.run(bash("echo 'echo broken-$((6*7)); exit 1' > serve"), flags=flags).expect(0)
    assert "broken-42" in project.resume(run.session).expect(0).server.requests[0].text
    assert "broken-42" in project.cli("shell", "last", "--", "true").expect(0).stderr
