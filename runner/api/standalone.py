"""A container that belongs to no session: its policy and its life."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import DEFAULT, Layer, audit_logs, combine
from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_rule
from agent_box.policies.schema import SandboxKeys
from agent_box.runner.api.audit import AuditTrail
from agent_box.runner.config.audit_log import auditing_refusals
from agent_box.runner.config.policy import organisation_layers
from agent_box.runner.config.settings import chosen_image
from agent_box.runner.enforcement.network import judge_without_session
from agent_box.runner.environment.ceilings import within_ceilings
from agent_box.runner.environment.spec import container_options
from agent_box.runner.log import events as ev
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.container import Container
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.egress.proxy import Egress
from agent_box.sandbox.engine import Engine, ImageSpec
from agent_box.sandbox.errors import MissingPrograms, SandboxError

_CALLER = "Sandbox.open"


def standalone_layers(allow: Sequence[str], **sandbox: object) -> list[Layer]:
    """Returns the organisation's layers and the caller's. There is no repo, and the user's config is for sessions."""
    rules = tuple(parse_rule(text, "allow", _CALLER) for text in ([allow] if isinstance(allow, str) else allow))
    if other := next((rule for rule in rules if rule.kind != "net"), None):
        raise PolicyError(f"{_CALLER}: {other.text} is not about the network; write a rule such as net(example.com).")
    if sandbox.get("image") is None:
        sandbox["image"] = chosen_image()
    try:
        keys = SandboxKeys.model_validate(sandbox).model_dump(exclude_defaults=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise PolicyError(f"{_CALLER}: {first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from None
    return [DEFAULT, *organisation_layers(Source(Path.cwd(), None)), Layer("flags", _CALLER, rules=rules, sandbox=keys)]


@contextlib.asynccontextmanager
async def standalone_container(layers: Sequence[Layer]) -> AsyncIterator[Container]:
    """Starts a container with its proxy, and removes it with its volumes when the block ends."""
    with auditing_refusals(Path.cwd()):
        policy = combine(layers)
        image = within_ceilings(ImageSpec(policy.sandbox.image, tuple(sorted(set(policy.sandbox.packages)))), layers)
    name = f"alone-{secrets.token_hex(6)}"
    cleanup = contextlib.AsyncExitStack()
    try:
        audit = cleanup.enter_context(contextlib.closing(AuditTrail(name)))
        audit.open(audit_logs(layers), Path.cwd())
        audit.started(policies=[layer.name for layer in layers])
        engine = DockerEngine(Home.find().make())
        cleanup.push_async_callback(engine.aclose)
        try:
            container = await _start(engine, name, image, policy, cleanup, complete=False)
        except MissingPrograms:
            # Under another name: the first one's volumes are now unmounted, so `prune` may be about to remove them.
            container = await _start(engine, f"{name}-2", image, policy, cleanup, complete=True)
        egress = Egress(container, judge_without_session(policy, audit))
        cleanup.push_async_callback(egress.close)
        await egress.start()
        audit(ev.SandboxStarted(container.image))
        yield container
    finally:
        await uninterrupted(cleanup.aclose())


async def _start(
    engine: Engine, name: str, spec: ImageSpec, policy: Policy, cleanup: contextlib.AsyncExitStack, *, complete: bool
) -> Container:
    image = await engine.image(spec, lambda _: None, complete=complete)
    cleanup.push_async_callback(_remove, engine, name)
    container = await Container.start(engine, name, image, container_options(policy.sandbox))
    cleanup.push_async_callback(container.close)
    return container


async def _remove(engine: Engine, name: str) -> None:
    with contextlib.suppress(SandboxError):  # it must not hide the caller's own error, and `prune` removes what is left
        await engine.remove(name)
