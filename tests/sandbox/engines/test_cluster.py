"""Whole sessions on a real cluster."""

import json
import secrets
import time

from tests.e2e.helpers import until
from tests.sandbox.engines.conftest import variable
from tests.support.model_server import after, bash, say
from tests.support.project import PATIENCE


def until_nothing_is_left(cluster):
    deadline = time.monotonic() + PATIENCE
    while left := cluster.objects():
        assert time.monotonic() < deadline, [each["metadata"]["name"] for each in left]
        time.sleep(1)


def test_a_change_lands_the_logs_stay_empty_and_resume_keeps_the_engine(cluster):
    cluster.configure(engine="docker")
    logs = []

    def read_logs():
        logs.append(cluster.kubectl("logs", cluster.pod()["metadata"]["name"], "--all-containers"))

    script = bash("cat README.md; echo new | tee a.txt >&2"), after(read_logs, say("Done."))
    run = cluster.run(*script, flags=["--engine", "kubernetes"]).expect(0)
    assert cluster.read("a.txt") == "new\n" and logs == [""]
    until_nothing_is_left(cluster)
    again = cluster.resume(run.session, bash("cat a.txt; hostname"), say("Done.")).expect(0)
    assert again.server.results[-1].startswith("new\nagent-box-")
    assert "rebuilt from checkpoints" in again.server.requests[0].text
    cluster.cli("rm", run.session).expect(0)
    until_nothing_is_left(cluster)


def test_set_up_reaches_a_read_only_session(cluster):
    flags = ["--setup", "echo made > ~/tool; echo left > /tmp/secret"]
    run = cluster.run(bash("cat ~/tool README.md /tmp/secret; touch x"), say("Hm."), mode="read-only", flags=flags)
    (result,) = run.expect(0).server.results
    assert "made\n# A scratch" in result and "left" not in result and "Read-only file system" in result


def test_a_deleted_pod_is_rebuilt_from_checkpoints(cluster):
    def delete():
        cluster.kubectl("delete", "pod", cluster.pod()["metadata"]["name"])

    script = bash("echo one > a.txt; touch ~/mine"), after(delete, bash("true")), bash("cat a.txt; ls ~"), say("Done.")
    run = cluster.run(*script).expect(0)
    assert run.server.results[-1].strip() == "one" and run.result["changed_files"] == ["a.txt"]
    assert "rebuilt from checkpoints" in run.server.results[1] and "intact" not in run.server.results[1]
    assert "its pod was deleted" in json.dumps(cluster.log(run.session))
    until_nothing_is_left(cluster)


def test_an_evicted_pod_is_rebuilt_from_checkpoints(cluster):
    def evict():
        pod = cluster.pod()["metadata"]
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["name"]}})
        path = f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}/eviction"
        cluster.kubectl("create", f"--raw={path}", "--filename=-", stdin=eviction)

    run = cluster.run(bash("echo one > a.txt"), after(evict, bash("sleep 30")), bash("cat a.txt"), say("Done."))
    assert run.expect(0).server.results[-1].strip() == "one"
    assert "its pod was evicted" in json.dumps(cluster.log(run.session))


def test_nothing_outlives_a_killed_runner(cluster):
    run = cluster.start(bash("true"), bash("sleep 600"))
    until(lambda: len(run.server.requests) == 2)
    pod = cluster.pod()["metadata"]["name"]
    until(lambda: "sleep" in cluster.kubectl("exec", pod, "-c", "first", "--", "sh", "-c", "cat /proc/*/comm; true"))
    assert {each["kind"] for each in cluster.objects()} == {"Job", "Pod"}
    run.process.kill()
    until_nothing_is_left(cluster)
    assert "rebuilt from checkpoints" in cluster.resume("last", say("Done.")).expect(0).server.requests[0].text


def test_a_session_starts_only_if_the_cluster_enforces_isolation(cluster):
    cluster.configure(accept_open_network=False)
    run, doctor = cluster.run(bash("true"), say("Done."), output="text"), cluster.cli("doctor")
    if variable("ENFORCES_POLICY") == "yes":
        assert "enforces" in doctor.expect(0).stdout and run.expect(0)
    else:
        assert "reached another pod" in run.expect(7).stderr and not run.server.requests
        assert "kubernetes.accept_open_network" in run.stderr
        assert "kubernetes.accept_open_network" in doctor.expect(7).stdout
    until_nothing_is_left(cluster)


def test_an_unschedulable_pod_gives_the_clusters_reason(cluster):
    cluster.configure(start_timeout=3)
    run = cluster.run(say("Hm."), flags=cluster.policy(sandbox={"cpus": 4096})).expect(7, "sandbox_error")
    assert "Insufficient cpu" in run.result["error"]
    until_nothing_is_left(cluster)


def test_an_absent_image_gives_the_clusters_reason(cluster):
    cluster.configure(image_pull_policy="Never")
    run = cluster.run(say("Hm."), flags=["--image", f"absent:{secrets.token_hex(4)}"]).expect(7, "sandbox_error")
    assert "ErrImageNeverPull" in run.result["error"]
    until_nothing_is_left(cluster)


def test_a_volume_claim_lasts_until_the_session_is_removed(cluster):
    cluster.configure(storage_class=variable("STORAGE_CLASS"), storage_size="1g")
    run = cluster.run(bash("echo mine > ~/mine"), say("Done.")).expect(0)
    again = cluster.resume(run.session, bash("cat ~/mine"), say("Done.")).expect(0)
    assert again.server.results[-1].strip() == "mine" and "rebuilt" not in again.server.requests[0].text
    cluster.cli("prune").expect(0)
    assert cluster.objects("persistentvolumeclaims")
    cluster.cli("rm", run.session).expect(0)
    until_nothing_is_left(cluster)


def test_a_service_is_a_container_of_the_pod_and_visitors_get_in(cluster):
    serve = "echo start >> /data/starts; exec python3 -u -m http.server 8123 --directory /"
    db = {"image": variable("IMAGE"), "command": ["sh", "-c", serve], "ready": 8123}
    seen = []

    def visit():
        seen.append(cluster.cli("shell", "last", "--", "cat", "/outputs/service-db.txt").expect(0).stdout)

    script = (
        bash("curl -s db:8123/data/starts; curl -sI db:8123/workspace/README.md | head -1"),
        after(visit, say("Hm.")),
    )
    run = cluster.run(*script, flags=cluster.policy(sandbox={"setup": ["true"], "services": {"db": db}})).expect(0)
    assert run.server.results[0].startswith("start\nHTTP/1.0 404") and "GET /data/starts" in seen[0]
    assert "install" not in run.server.requests[0].tools
    failing = cluster.policy(sandbox={"services": {"db": db | {"command": ["sh", "-c", "echo no-$((6*7)); exit 3"]}}})
    assert "no-42" in cluster.run(flags=failing).expect(7).result["error"]
    until_nothing_is_left(cluster)
