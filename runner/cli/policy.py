"""What `init`, `trust` and `policy` do."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from agent_box.policies.decision import Mode
from agent_box.policies.errors import Mistakes, PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.lint.ceilings import left_open, unreachable_servers
from agent_box.policies.lint.warnings import cautions
from agent_box.policies.rules import parse_call, parse_rule
from agent_box.runner.api.environment_spec import passed_variables
from agent_box.runner.api.model_choice import check_allowed, choose_model
from agent_box.runner.archive.bundle.reading import read_bundle
from agent_box.runner.config.compose.proposal import propose_services
from agent_box.runner.config.compose.services import Translation
from agent_box.runner.config.devcontainer.finding import HOW_TO_CHOOSE, in_subfolders, names_an_image
from agent_box.runner.config.devcontainer.layer import trust_devcontainer
from agent_box.runner.config.devcontainer.review import review_devcontainer
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.importing.settings import import_settings
from agent_box.runner.config.policy import LoadedPolicy, PolicyRequest, inspect_policy
from agent_box.runner.config.project import POLICY_PATH, project_layers
from agent_box.runner.config.settings import chosen_image
from agent_box.runner.config.starter import overruling_rule, placement_for, proposal_for, write_starter
from agent_box.runner.config.toolchain.proposal import Proposal
from agent_box.runner.config.trust import changes_since_trust, pins_of, record_trust, trust_command
from agent_box.runner.config.untrusted import changes_lines, lasts_until, project_widenings
from agent_box.runner.environment.ceilings import check_cluster, check_named_images, default_image_warnings
from agent_box.runner.environment.image import image_spec
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit, on_one_line, wrapped
from agent_box.runner.util.text import name_list, plural
from agent_box.runner.workflows.replay.trust import bundle_widenings, trust_bundle
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store


def run_init(repo: Path, image: str | None = None, engine: str | None = None) -> None:
    """Writes a starter policy for the project, and trusts it unless what it imports widens."""
    source = Source.locate(repo)
    home = Home.find()
    if os.path.lexists(source.folder / POLICY_PATH):
        _say(f"{POLICY_PATH} is already there, and was left as it is. After an edit, run `{trust_command(source)}`.")
        return
    proposal = proposal_for(source, image, engine)
    placement = placement_for(image, engine)
    devcontainer = review_devcontainer(RepoFiles(source), proposal, placement)
    for problem in devcontainer.problems if devcontainer else ():
        _note(problem)
    compose, found = propose_services(RepoFiles(source))
    if devcontainer and devcontainer.layer and not image and not (devcontainer.problems and proposal.tools):
        proposal = Proposal(notes=(f"The devcontainer describes the sandbox once you run `{trust_command(source)}`.",))
        if "services" in devcontainer.layer.sandbox:
            compose, found = None, Translation()
    lines = [*proposal.lines(), *([f"compose: {compose}"] if compose else [])]
    imported = import_settings(RepoFiles(source))
    widens = bool(compose or imported.widening)  # with what is not ours, and may be a stranger's
    untrusted_above = write_starter(source, home, lines, imported, trust=not widens)
    if proposal.tools:
        _say(f"Found {', '.join(proposal.tools)}. The sandbox gets:")
        for line in proposal.lines():
            _say(f"  {line}")
    if compose:
        _say(f"Found {compose}. These services run beside the sandbox:")
        for name, service in found.services.items():
            _say(f"  {name}: {service['image']}")
    if imported.files:
        converted = f"{plural(len(imported.rules), 'rule')} and {plural(len(imported.mcp), 'server')}"
        heading = " These widen:" if imported.widening else ""
        _say(f"Converted {converted} from {', '.join(imported.files)}.{heading}")
        for line in imported.widening:
            _say(f"  {line}")
    if rule := overruling_rule(imported):
        _say(f"The usual rule against git push is left out, since your settings have {rule.verdict} {rule.text}.")
    for note in (
        *proposal.notes,
        *found.notes,
        *imported.notes,
        *(f"Not converted: {each}" for each in imported.left_out),
    ):
        _note(note)
    if devcontainer and proposal.image:
        _note("The devcontainer is not used while the policy names an image.")
    if untrusted_above:
        _say(f"Wrote {POLICY_PATH}.")
        _note(f"{untrusted_above.summary()}; read it, then run `{trust_command(source)}`.")
        return
    if widens:
        unread = f"it and {compose}" if compose else "it"
        _say(f"Wrote {POLICY_PATH}. It is not trusted yet: read {unread}, then run `{trust_command(source)}`.")
        return
    _say(f"Wrote and trusted {POLICY_PATH}. After you edit it, run `agent-box policy check` and `agent-box trust`.")


def run_trust(repo: Path) -> None:
    """Trusts the repo's policy and devcontainer as they now stand."""
    source = Source.locate(repo)
    home = Home.find()
    files = RepoFiles(source)
    # The tightest mode, so that trust doesn't depend on the organisation's max_mode.
    layers = inspect_policy(PolicyRequest(source, mode="read-only"), home).layers
    below = [layer for layer in layers if layer.kind not in ("project", "flags")]
    project = project_layers(source, files)
    changes = changes_since_trust(home, source, "policy", project)
    record_trust(home, source, "policy", pins_of(project), project)  # with none, a deleted one's rules may go
    if project:
        _say_trusted(source, "policy", project, below, changes)
    else:
        for line in changes_lines(changes):
            _say(line)
    proposal = proposal_for(source, None, None)
    placement = placement_for(None, None)
    if (review := review_devcontainer(files, proposal, placement, [*below, *project])) is None:
        if not project:
            _say(f"There is no {POLICY_PATH} in {source.folder}, and sessions may now go without one.")
            _say("`agent-box init` writes one.")
        return
    if names_an_image([*below, *project]):
        name = review.layer.name if review.layer else "The devcontainer"
        _note(f"{name} is not used, since a policy sets sandbox.image or sandbox.dockerfile.")
        return
    if review.layer:
        changes = trust_devcontainer(home, source, review.layer)
        _say_trusted(source, "devcontainer", [review.layer], below, changes)
        if others := [name for name in in_subfolders(files) if f"/{name}/" not in review.layer.name]:
            _note(f"There are other devcontainers ({name_list(others, 20)}); {HOW_TO_CHOOSE} chooses one.")
    for note in review.notes:
        _note(note)
    if review.problems and proposal.tools:
        how = f"put this under `sandbox` in {POLICY_PATH}" if project else "`agent-box init` gives the sandbox this"
        _say(f"In the devcontainer's place, {how}:")
        for line in proposal.lines():
            _say(f"  {line}")
    if not (review.layer or project):
        raise PolicyError(review.problems[0])
    for problem in review.problems:
        _note(problem)


def _say_trusted(source: Source, subject: str, layers: list[Layer], below: list[Layer], changes: list[str]) -> None:
    widened = project_widenings(layers, below)
    _say(f"Trusted the {subject} of {source.folder}. " + ("It widens:" if widened else "It widens nothing."))
    for line in (*(f"  {each}" for each in widened), *changes_lines(changes), lasts_until(layers)):
        _say(line)


def run_trust_bundle(path: Path, repo: Path) -> None:
    """Trusts a bundle for replays in this repo."""
    source = Source.locate(repo)
    home = Home.find()
    with tempfile.TemporaryDirectory() as scratch, Store(Path(scratch)) as store:
        bundle = read_bundle(path, store)
    widened = bundle_widenings(bundle.events, path, source)
    trust_bundle(home, source, bundle.digest)
    _say(f"Trusted {path} for replays in {source.folder}. " + ("It widens:" if widened else "It widens nothing."))
    for line in widened:
        _say(f"  {line}")
    _say("Trust lasts until the file changes. A freer mode still needs --mode.")


def inspect(
    repo: Path,
    files: list[Path] | None,
    ref: str | None,
    mode: str | None,
    allow: list[str] | None,
    deny: list[str] | None,
) -> LoadedPolicy:
    """Loads the policy as it would be if it were trusted, and says so if it is not."""
    source = Source.locate(repo)
    chosen = cast(Mode, str(mode)) if mode else None
    request = PolicyRequest(source, files or (), ref, chosen, allow or (), deny or (), image=chosen_image())
    try:
        loaded = inspect_policy(request, Home.find())
    except PolicyError as error:
        raise Mistakes([error, *_mistakes_by_source(request)]) from None
    for notice in dict.fromkeys(loaded.notices):
        _note(notice)
    if loaded.untrusted:
        _note(f"{loaded.untrusted.summary()}. This is how it would decide after `{trust_command(source)}`.")
        for line in changes_lines(loaded.untrusted.changes):
            _note(line)
    return loaded


def _mistakes_by_source(request: PolicyRequest) -> Iterator[PolicyError]:
    """Reads each file and flag by itself, since loading stops at the first that has a mistake."""
    source = request.source
    readers: list[Callable[[], object]] = [
        partial(inspect_policy, replace(request, files=[file], allow=(), deny=()), Home.find())
        for file in request.files
    ]
    if not request.files and request.ref is None:
        readers.append(partial(project_layers, source, RepoFiles(source)))
    readers += [partial(parse_rule, text, "allow", "--allow") for text in request.allow]
    readers += [partial(parse_rule, text, "deny", "--deny") for text in request.deny]
    for read in readers:
        try:
            read()
        except PolicyError as error:
            yield error


def run_explain(call: str, loaded: LoadedPolicy) -> None:
    """Prints the decision on a call, and its reason."""
    decision = loaded.policy.explain(*parse_call(call, "policy explain"))
    _say(f"{decision.verdict} ({decision.reason})")


def run_check(loaded: LoadedPolicy) -> int:
    """Prints a policy's warnings and failed examples, and returns the exit code. Raises for what would stop a run."""
    if dockerfile := loaded.policy.sandbox.dockerfile:
        loaded.read_file(dockerfile)
    passed_variables(loaded)
    ceilings = loaded.policy.ceilings
    if ceilings.hosts or ceilings.images:
        image = image_spec(loaded, loaded.source)
        check_named_images(image, loaded.layers)
        for warning in default_image_warnings(image, ceilings):
            _note(f"warning: {warning}")
    saved = [rule for layer in loaded.layers if layer.kind == "saved" for rule in layer.rules]
    for warning in (
        *cautions(loaded.policy, saved),
        *unreachable_servers(loaded.policy),
        *_refused_user_settings(loaded),
        *left_open(loaded.layers, loaded.policy),
    ):
        _note(f"warning: {warning}")
    examples = [example for layer in loaded.layers for example in layer.examples]
    failed = 0
    for example in examples:
        decision = loaded.policy.explain(example.kind, example.target)
        if decision.verdict != example.expect:
            failed += 1
            call = example.target if example.kind == "tool" else f"{example.kind}({example.target})"
            _say(f"{example.origin}: {call} should be {example.expect}, but is {decision.verdict} ({decision.reason}).")
    _say(f"Layers: {', '.join(layer.name for layer in loaded.layers)}")
    counted = plural(len(examples), "example")
    outcome = f"{failed} of {counted} failed" if failed else f"{counted} passed"
    _say(f"Mode {loaded.policy.mode}, {plural(len(loaded.policy.rules), 'rule')}, {outcome}.")
    return 1 if failed else 0


def _refused_user_settings(loaded: LoadedPolicy) -> Iterator[str]:
    """Yields a sentence for each of the user's own settings that a ceiling would refuse, unless a flag replaced it."""
    config = loaded.config
    if config.engine == "kubernetes":
        try:
            check_cluster(config.kubernetes, loaded.policy.ceilings)
        except PolicyError as error:
            yield str(error)
    if not any(layer.models for layer in loaded.layers):
        return
    choices = {"model": ModelSettings()}
    if config.summary_model:
        choices["summary_model"] = ModelSettings(config.summary_model)
    for key, settings in choices.items():
        try:
            check_allowed(choose_model(settings, config, os.environ), loaded, key)
        except PolicyError as error:
            yield f"Your {key} would be refused. {error}"
        except UsageError as error:
            yield f"Your {key} could not be checked against the organisation's models. {error}"


def _say(text: str) -> None:
    emit(wrapped(on_one_line(text), sys.stdout), sys.stdout)


def _note(text: str) -> None:
    emit(wrapped(f"agent-box: {on_one_line(text)}", sys.stderr), sys.stderr)
