"""The policy that `init` writes."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from agent_box.policies.decision import STRICTEST_FIRST, Rule
from agent_box.policies.layers import Layer, combine
from agent_box.policies.spelling import quoted
from agent_box.runner.config.devcontainer.layer import Placement
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.importing.settings import Imported
from agent_box.runner.config.organisation import organisations_ceilings
from agent_box.runner.config.policy import PolicyRequest, inspect_policy, user_config
from agent_box.runner.config.project import POLICY_PATH, project_layers
from agent_box.runner.config.settings import chosen_image
from agent_box.runner.config.toolchain.proposal import Proposal, propose
from agent_box.runner.config.trust import pins_of, record_trust
from agent_box.runner.config.untrusted import Untrusted
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source

# A setting has no space after its `#`, so that deleting the `#` leaves the right indentation.
STARTER = """\
# What a coding agent may do in this repo. Every key is optional.
# Try a rule with:  agent-box policy explain 'bash(git push)'
version: 1

# What happens where no rule matches: read-only, ask (the default), edit or auto.
MODE

# Deny beats ask, and ask beats allow. A last * matches any further words. Paths are as in .gitignore.
allow:ALLOW
  #- bash(pytest *)
  #- edit(docs/**)
  #- net(*.example.com)
ask:ASK
  #- bash(git commit *)
deny:DENY
  #- edit(migrations/**)  # rolled back, whichever program made the change
  #- read(secrets/**)     # never enters the sandbox, nor its git history

sandbox:
SANDBOX
  #memory: 4g

MCPlimits:
  #steps: 200

# `agent-box policy check` verifies these.
examples:
  EXAMPLE
"""
_NO_PUSH = "bash(git push *)"
_PUSH = "git push origin main"
_EXAMPLE = f"- {{call: bash({_PUSH}), expect: deny}}"


def placement_for(image: str | None, engine: str | None) -> Placement:
    """Returns what a run with these flags would mean for a devcontainer, under today's config and ceilings."""
    return Placement(chosen_image(image), engine or user_config().engine, organisations_ceilings().deny_builds())


def proposal_for(source: Source, image: str | None, engine: str | None) -> Proposal:
    """Proposes set-up that the engine can carry out. `image` and `engine` are the flags, if they were given."""
    image = chosen_image(image)
    _check_image(image)
    proposal = propose(source.folder, image)
    if not proposal.tools:
        return proposal
    ceilings = organisations_ceilings()
    if proposal.image and (listed := ceilings.list_without_image(proposal.image)):
        note = f"{proposal.image} is not among {listed}; name one that is in sandbox.image."
        proposal = replace(proposal, notes=(*proposal.notes, note))
    if (engine or user_config().engine) == "kubernetes":
        cause = "Kubernetes can't add packages to an image"
    elif ceilings.hosts:
        cause = f"No packages can be added to an image under {ceilings.hosts[0]}"
    else:
        return proposal
    needs = ", ".join(["bash", "git", "Python 3", *proposal.packages])
    note = (
        f"{cause}, and this project needs: {needs}. "
        f"If {proposal.image} lacks one, build an image that has them, and name it in sandbox.image."
    )
    return replace(proposal, packages=(), notes=(*proposal.notes, note))


def _check_image(name: str | None) -> None:
    """Raises `UsageError` unless `name` could be an image's."""
    from agent_box.policies.schema import SandboxKeys

    try:
        SandboxKeys.model_validate({"image": name})
    except ValueError:
        raise UsageError(f"{quoted(str(name))} is not an image's name; give one such as node:22.") from None


def write_starter(
    source: Source, home: Home, sandbox: Sequence[str], imported: Imported | None = None, *, trust: bool = True
) -> Untrusted | None:
    """Writes the starter policy, with `sandbox` as the lines of that section, and trusts it if told to.

    If a folder above has an untrusted policy, nothing is trusted and that one is returned.
    """
    above = inspect_policy(PolicyRequest(source, mode="read-only"), home).untrusted
    lines = sandbox or ("#image: node:22", "#setup: [npm ci]")
    _write(source, _filled(lines, imported or Imported()))
    if trust and not above:
        layers = project_layers(source, RepoFiles(source))
        record_trust(home, source, "policy", pins_of(layers), layers)
    return above


def overruling_rule(imported: Imported) -> Rule | None:
    """Returns an imported rule that allows or asks for a push. The starter's denial would beat it, so is left out."""
    if any((rule.verdict, rule.text) == ("deny", _NO_PUSH) for rule in imported.rules):
        return None
    return next((rule for rule in imported.rules if rule.verdict != "deny" and _covers_a_push(rule)), None)


def _covers_a_push(rule: Rule) -> bool:
    alone = combine([Layer("project", "", rules=(rule,))])
    return bool(re.match(r"bash\(git push[ *)]", rule.text)) or alone.explain("bash", _PUSH).rule == rule


def _filled(sandbox: Sequence[str], imported: Imported) -> str:
    servers = "".join(f"  {json.dumps(name)}: {_flow(each.keys)}\n" for name, each in imported.mcp.items())
    denies_push = not overruling_rule(imported)
    parts = {
        "EXAMPLE": _EXAMPLE if denies_push else "#- {call: edit(migrations/1.sql), expect: deny}",
        "SANDBOX": "\n".join(f"  {line}" for line in sandbox),
        "MODE": f"mode: {imported.mode}" if imported.mode else "#mode: edit",
        "MCP": f"mcp:\n{servers}\n" if servers else "",
    }
    for verdict in STRICTEST_FIRST:
        texts = (rule.text for rule in imported.rules if rule.verdict == verdict)
        new = (text for text in texts if (verdict, text) != ("deny", _NO_PUSH))
        parts[verdict.upper()] = "".join(f"\n  - {_flow(text)}" for text in new)
    if denies_push:
        parts["DENY"] = f"\n  - {_NO_PUSH}{parts['DENY']}"
    return re.sub("|".join(parts), lambda mark: parts[mark[0]], STARTER)


def _flow(value: object) -> str:
    """Writes a value on one line of YAML."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def _write(source: Source, text: str) -> None:
    path = source.folder / POLICY_PATH
    if path.parent.is_symlink():
        raise UsageError(f"{path.parent} is a link; make it a folder, or write the policy yourself.")
    try:
        path.parent.mkdir(exist_ok=True)
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"{path} can't be written ({error.strerror}); make {path.parent} a writable folder.") from None
