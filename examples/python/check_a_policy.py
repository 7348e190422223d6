"""Tests that a rule holds against what a model might try, in a real container and with no key."""

import tempfile
from pathlib import Path

import agent_box
from agent_box.testing import ScriptedModel, call, say

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "schema.sql").write_text("original")
    model = ScriptedModel(call("bash", command="python3 -c \"open('schema.sql', 'w')\""), say("Done."))
    settings = agent_box.Settings(repo=folder, mode="auto", deny=["edit(*.sql)"])
    result = agent_box.run("Empty the schema.", settings, agent_box.Hooks(model=model))

    assert Path(folder, "schema.sql").read_text() == "original"
    assert agent_box.replay(result.session).divergence is None
    print("denied:", result.denials[0].target)
