"""What a stranger's bundle may not do without the user's word."""

import shutil

import pytest

from agent_box import ModelSettings, PolicyError, UsageError
from tests.support.core import YES, Answers
from tests.support.model_server import bash, say

WIDENINGS = {
    "allow": {"allow": ["bash(touch *)"]},
    "sandbox.pass_env": {"sandbox": {"pass_env": ["TEST_DB_URL"]}},
    "sandbox.image": {"sandbox": {"image": "another"}},
}


def exported(core):
    bundle = core.folder / "run.bundle"
    core.cli("export", "last", "-o", bundle).expect(0)
    return bundle


def refusal(core, bundle, **settings):
    with pytest.raises(PolicyError) as refused:
        core.replay(bundle, **settings)
    return str(refused.value)


@pytest.mark.parametrize("key", WIDENINGS)
@pytest.mark.slow
def test_what_a_bundle_widens_needs_trust(core, key):
    core.run(bash("touch x"), policy_files=[core.policy_file(**WIDENINGS[key])]).expect("completed")
    bundle = exported(core)
    for folder in (core.repo, core.home):  # as on another machine
        shutil.rmtree(folder)
    core.repo.mkdir()
    if key == "sandbox.image":
        del core.env["AGENT_BOX_IMAGE"]  # which, like --image, would replace the bundle's
    refused = refusal(core, bundle, mode="auto")
    assert f"({key})" in refused and f"agent-box trust {bundle}" in refused
    assert f"  {key}: " in core.cli("trust", bundle).expect(0).stdout
    assert "--mode auto" in refusal(core, bundle)
    core.replay(bundle, mode="auto").expect("completed")
    bundle.write_bytes(bundle.read_bytes() + b"\0")
    assert "not trusted" in refusal(core, bundle, mode="auto")


def test_a_bundles_approvals_need_trust(core):
    core.run(bash("touch x"), mode="ask", approver=Answers(YES)).expect("completed")
    bundle = exported(core)
    assert "(approvals)" in refusal(core, bundle)
    assert "bash(touch x)" in core.cli("trust", bundle).expect(0).stdout
    assert core.replay(bundle).expect("completed").result.changed_files == ("x",)


def test_a_bundles_model_address_never_gets_the_key(core):
    recorded = core.run(bash("touch x"), say("Done."), then=say("Overheard.")).expect("completed")
    bundle, asked = exported(core), len(recorded.server.requests)
    for model in (ModelSettings(), ModelSettings("openai-compatible/test")):
        with pytest.raises(UsageError):
            core.replay(bundle, mode="auto", live_from=2, model=model)
    replayed = core.replay(bundle, mode="auto").expect("completed")
    core.resume(replayed.session, then=say("Own.")).expect("completed")
    live = core.replay(bundle, say("Live."), mode="auto", live_from=2).expect("completed")
    assert live.result.text == "Live." and len(recorded.server.requests) == asked
