"""Names the deny rules that another agent obeys in a repo, and that the policy lacks."""

from collections.abc import Iterator
from pathlib import Path

from agent_box.policies.decision import Rule
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.policy import Policy
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.importing.reading import LOCAL_SETTINGS, SETTINGS, as_object, as_texts, read_object
from agent_box.runner.config.importing.rules import NotConverted, NotNeeded, convert_rule
from agent_box.runner.config.project import moved_down
from agent_box.runner.config.trust import folders_from_top
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.source import Source


def foreign_deny_notices(source: Source, files: RepoFiles, policy: Policy) -> Iterator[str]:
    """Yields sentences on each of the other agent's files, from the repo's top down to the workspace."""
    for folder in folders_from_top(source):
        for name in (files.name(folder / each) for each in (SETTINGS, LOCAL_SETTINGS)):
            yield from map(on_one_line, _notices(name, folder, files, policy))


def _notices(name: str, folder: Path, files: RepoFiles, policy: Policy) -> Iterator[str]:
    try:
        written = as_texts(as_object(read_object(files, name).get("permissions"), name).get("deny"))
    except PolicyError as error:
        yield f"Any deny rules in {name} do not bind this run. {error}"
        return
    rules: list[Rule] = []
    foreign = []
    for text in written:
        try:
            rules += convert_rule(text, "deny", folder)
        except NotNeeded:
            continue
        except NotConverted:
            foreign.append(text)
    here = moved_down(Layer("project", name, rules=tuple(rules)), files.folder.relative_to(folder)).rules
    if lacking := [rule.text for rule in here if not _is_denied(rule, policy)]:
        fix = "add them under `deny` in .agent-box/policy.yaml, which `agent-box init` writes"
        yield f"{name} has deny rules that do not bind agent-box: {name_list(lacking, 20)}; {fix}."
    if foreign:
        yield f"These deny rules in {name} do not bind agent-box, and have no counterpart: {name_list(foreign, 20)}"


def _is_denied(rule: Rule, policy: Policy) -> bool:
    """Whether the policy has this rule, or denies a call with made-up names in place of its wildcards."""
    if any((each.verdict, each.text) == ("deny", rule.text) for each in policy.rules):
        return True
    sample = rule.pattern.replace("**", "a1/a2").replace("*", "a3")
    if rule.kind in ("read", "edit"):
        sample = (f"{sample}a4" if sample.endswith("/") else sample).strip("/")
    decision = policy.explain(rule.kind, sample)
    return decision.verdict == "deny" and decision.rule is not None
