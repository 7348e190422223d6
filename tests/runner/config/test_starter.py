"""The policy that `init` writes, as a newcomer edits it."""

import re

import yaml

POLICY = ".agent-box/policy.yaml"


def test_each_setting_works_once_its_hash_is_deleted(core):
    core.env.pop("AGENT_BOX_IMAGE")
    core.cli("init").expect(0)
    starter = core.read(POLICY)
    hashes = [found.start() for found in re.finditer(r"#(?=\S)", starter)]
    assert len(hashes) == 11 and not re.search(r"# (- |\w+: )", starter)
    for place in hashes:
        edited = starter[:place] + starter[place + 1 :]
        assert yaml.safe_load(edited) != yaml.safe_load(starter)
        core.write({POLICY: edited})
        core.cli("policy", "check").expect(0)
    core.write({POLICY: re.sub(r"#(?=\S)", "", starter)})
    assert "Mode edit, 7 rules" in core.cli("policy", "check").expect(0).stdout
