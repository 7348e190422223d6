"""What the model is told of the settings that it works under."""

from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.config.output_schema.schema import Schema, as_text
from agent_box.runner.util.text import name_list, shorten

_COMMITS = {
    "apply": "stay in the sandbox: the user gets only the changes to files",
    "live": "stay in the sandbox: the user gets the changes to files at once, and may be editing too",
    "keep": "stay in the sandbox: the user will review the changes to files, and take those",
    "branch": "reach the user on a branch if they are on your current one, and one more is made of what is left",
}
_SCHEMA = "The JSON Schema for the reply that ends your turn (if there is one, that reply is only JSON that fits it)"


def surroundings(resolved: ResolvedSettings, check: str | None, schema: Schema | None = None) -> dict[str, str]:
    """Returns facts by name. An empty one does not apply."""
    policy = resolved.policy
    hosts = dict.fromkeys(rule.pattern for rule in policy.rules if (rule.kind, rule.verdict) == ("net", "allow"))
    hooks = (f"`{shorten(hook, 200)}`" for hook in policy.after_edit)
    commits = _COMMITS[resolved.settings.changes or "apply"]
    if resolved.settings.changes == "branch" and resolved.settings.message:
        commits += ". The user has written the message for that one, so commit nothing yourself unless you are asked to"
    return {
        "Hosts that you can reach unasked": name_list(hosts, 40) or "none",
        "Your commits": "" if policy.mode == "read-only" else commits,
        "The check that must pass when you end your turn": shorten(check or "", 1000),
        _SCHEMA: "" if schema is None else as_text(schema),
        "Services": "".join(f"\n- {each.name}: {each.summary()}" for each in resolved.environment.services),
        "Hooks that run on the files that you change": ", ".join(hooks),
    }
