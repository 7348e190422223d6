"""A scripted model, for testing your own policies and tasks without a key."""

from agent_box.runner.model.scripted import ScriptedModel, ScriptedReply, call, say

__all__ = ["ScriptedModel", "ScriptedReply", "call", "say"]
