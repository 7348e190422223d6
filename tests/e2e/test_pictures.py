import base64

import pytest

from tests.runner.model.test_pictures import picture
from tests.support.model_server import bash, call


@pytest.mark.slow
def test_pictures_last_through_a_change_of_provider_a_bundle_and_the_report(project):
    read, attached = picture(8, 8), picture(9, 9, "JPEG")
    project.commit({"logo.png": read, "torn.png": read[:40]})
    (project.folder / "mock-up.jpg").write_bytes(attached)
    script = call("read", path="logo.png") + bash("true"), call("read", path="torn.png")
    run = project.run(*script, flags=["--attach", project.folder / "mock-up.jpg"]).expect(0)
    assert "torn.png is damaged" in run.server.results[-1]
    encoded = [base64.b64encode(data) for data in (read, attached)]
    for model in ("anthropic/test", "openai/test"):
        sent = project.resume(run.session, flags=["--model", model]).expect(0).server.requests[0].raw
        assert [sent.count(each) for each in encoded] == [1, 1]
    bundle, page = project.folder / "run.bundle", project.folder / "page.html"
    project.cli("export", run.session, "-o", bundle).expect(0)
    project.cli("rm", run.session).expect(0)
    replay = project.replay(bundle, "--mode", "auto", "--strict").expect(0)
    project.cli("prune", "--yes").expect(0)
    project.cli("report", replay.session, "-o", page).expect(0)
    assert all(each in page.read_bytes() for each in encoded)
