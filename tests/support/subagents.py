"""Scripts for a model that answers several agents at once.

core.run(then=team([delegate("left", "right")], left=[read("a"), say("In a.")], right=[say("Nowhere.")]))
"""

import json
from collections import deque

from tests.support.model_server import Answer, call, content_of, say
from tests.support.project import PATIENCE


def delegate(*prompts):
    return Answer(calls=tuple(("delegate", json.dumps({"prompt": prompt})) for prompt in prompts))


def read(path="README.md"):
    return call("read", path=path)


def prompt_of(seen):
    """The prompt of the subagent that made a request; None for any other request."""
    if not content_of(seen.messages[0]).startswith("You are a subagent"):
        return None
    return content_of(seen.messages[1]).rpartition("\n")[2]  # which a compaction leaves at the end


def team(parent, **subagents):
    """A `then` that follows one script for each subagent, by its prompt, and `parent` for all other requests."""
    scripts = {None: deque(parent)} | {prompt: deque(script) for prompt, script in subagents.items()}

    def answer(seen):
        script = scripts.get(prompt_of(seen))
        entry = script.popleft() if script else say("Done.")
        return entry(seen) if callable(entry) else entry

    return answer


def once(happened, answer):
    """A script's entry that waits for a `threading.Event` or `Barrier`."""

    def wait(_):
        assert happened.wait(PATIENCE) is not False, "it never happened"
        return answer

    return wait


def requests_of(server, prompt=None):
    return [seen for seen in server.requests if prompt_of(seen) == prompt]
