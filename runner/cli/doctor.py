"""`doctor`: tries each thing that a run needs, and says how to mend what fails."""

import asyncio
import contextlib
import os
import secrets
import shutil
import sys
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, ceilings_of, flatten
from agent_box.policies.models import check_model
from agent_box.runner.api.model_choice import choose_model
from agent_box.runner.cli.live_check import round_trip
from agent_box.runner.config.policy import organisation_layers, user_config
from agent_box.runner.config.settings import chosen_image
from agent_box.runner.config.user import UserConfig
from agent_box.runner.environment.ceilings import check_cluster, within_ceilings
from agent_box.runner.environment.engines import open_engine
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.model.types import ModelError
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line, stripped, wrapped
from agent_box.runner.workspace.git import git_text
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.container import Capture, Container, Options, launch
from agent_box.sandbox.engine import Detail, ImageSpec
from agent_box.sandbox.errors import GuestError, SandboxError

# Each command succeeds in a sound sandbox.
_PROBES = {
    "not root": '[ "$(id -u)" != 0 ]',
    "no capabilities": "[[ $(< /proc/self/status) =~ CapEff:.0{16} ]]",
    "no new privileges": "[[ $(< /proc/self/status) =~ NoNewPrivs:.1 ]]",
    "writable workspace": ": > /workspace/probe",
}
_NO_NETWORK = {"no network": "mapfile routes < /proc/net/route; (( ${#routes[@]} <= 1 ))"}
_NO_TOKEN = {"no service-account token": "[ ! -e /var/run/secrets/kubernetes.io ]"}
_CAPPED = "grep -qsx '[0-9]*' /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max"


def run_doctor(
    image: str | None, model: str | None, base_url: str | None, engine: str | None = None, *, live: bool = False
) -> int:
    """Prints a line for each check, and returns the exit code."""
    home = Home.find()
    config = user_config()
    try:
        _say("ok", "git", git_text(Path("/"), "--version"))
        _say("ok", "state", f"{home.folder}, with {shutil.disk_usage(home.make()).free / 2**30:,.0f} GiB free")
    except UsageError as error:
        _say("FAIL", "host", str(error))
        return 2
    code = _try_model(ModelSettings(model, base_url), config, live)
    engine = engine or config.engine
    try:
        asyncio.run(_try_sandbox(home, _allowed_image(image, engine, config), engine, config))
    except PolicyError as error:
        _say("FAIL", "policy", str(error))
        return 2
    except (SandboxError, GuestError) as error:
        _say("FAIL", "sandbox", str(error))
        return 7
    return code


def _allowed_image(flag: str | None, engine: str, config: UserConfig) -> ImageSpec:
    """Returns the image to try: the one given, or else the organisation's. Raises `PolicyError` past a ceiling."""
    layers = organisation_layers(Source(Path.cwd(), None))
    if named := chosen_image(flag):
        layers.append(Layer("flags", "--image" if flag else "AGENT_BOX_IMAGE", sandbox={"image": named}))
    if engine == "kubernetes":
        check_cluster(config.kubernetes, ceilings_of(layers))
    return within_ceilings(ImageSpec(flatten(layers).sandbox.get("image")), layers)


def _try_model(settings: ModelSettings, config: UserConfig, live: bool) -> int:
    """Checks the model's settings, and if `live` the model itself. Returns the exit code."""
    try:
        model = choose_model(settings, config, os.environ)
        name = f"{model.info.provider}/{model.info.name}"
        address = str(model.info.settings["base_url"].value)
        check_model(organisation_layers(Source(Path.cwd(), None)), name, address)
        model.fetch_key()
    except (UsageError, PolicyError) as error:
        _say("FAIL" if live else "note", "model", str(error))
        return 2 if live else 0
    variable = model.info.settings.get("base_url_variable")
    origin = f", from {variable.value}" if variable else ""
    _say("ok", "model", f"{name} at {address}" + ("" if live else " (not contacted)") + origin)
    for notice in model.info.notices:
        _say("note", "model", notice)
    if live:
        try:
            _say("ok", "live", asyncio.run(round_trip(model, lambda text: _say("note", "live", text))))
        except ModelError as error:
            _say("FAIL", "live", on_one_line(str(error)))
            return 6
    return 0


async def _try_sandbox(home: Home, spec: ImageSpec, name: str, config: UserConfig) -> None:
    engine = open_engine(name, home, config)
    session = f"doctor-{secrets.token_hex(4)}"
    try:
        _say("ok", "engine", await engine.describe())
        container = await launch(engine, session, spec, Options(), _show_progress)
        _say("ok", "image", container.image)
        await (_try_pod(container, config) if name == "kubernetes" else _try_container(container))
        await container.close()
    finally:
        with contextlib.suppress(SandboxError):
            await engine.remove(session)
        await engine.aclose()


def _show_progress(line: str) -> None:
    if not isinstance(line, Detail):
        print(wrapped(stripped(line), sys.stderr), file=sys.stderr)


async def _try_container(container: Container) -> None:
    await _probe(container, _PROBES | _NO_NETWORK)
    if (await container.run(_CAPPED, 30, Capture())).exit_code != 0:
        _say("note", "caps", "The engine does not cap memory or processes; a rootless one needs cgroup v2 for that.")


async def _try_pod(container: Container, config: UserConfig) -> None:
    await _probe(container, _PROBES | _NO_TOKEN)
    if config.kubernetes.get("accept_open_network"):
        _say(
            "note",
            "network",
            "Not tested, since `kubernetes.accept_open_network` is set. "
            "Unless the cluster enforces NetworkPolicy, a pod has a network and commands can go round `net` rules.",
        )
    else:  # or the engine would have refused
        _say("ok", "network", "the cluster enforces the pod's deny-all NetworkPolicy")
    _say("note", "caps", "`sandbox.pids` can't be set for one pod; the kubelet's podPidsLimit holds instead.")


async def _probe(container: Container, probes: dict[str, str]) -> None:
    failed = [name for name, probe in probes.items() if (await container.run(probe, 30, Capture())).exit_code != 0]
    if failed:
        raise SandboxError(f"A container failed these checks: {', '.join(failed)}; use an engine that enforces them.")
    _say("ok", "sandbox", ", ".join(probes))


def _say(verdict: str, subject: str, text: str) -> None:
    print(wrapped(f"{verdict:<5}{subject:<9}{stripped(text)}", sys.stdout), flush=True)
