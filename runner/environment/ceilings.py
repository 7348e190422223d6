"""Holds all that an engine would run or build to the organisation's `images` and `hosts`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agent_box.policies.ceilings import Ceilings
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, ceilings_of, flatten
from agent_box.policies.spelling import quoted
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import name_list
from agent_box.sandbox.engine import DEFAULT_BASE, Build, ImageSpec

_READY_IMAGE = "an image that has all it needs"


def within_ceilings(spec: ImageSpec, layers: Sequence[Layer]) -> ImageSpec:
    """Returns the image as an engine may get it. Raises `PolicyError` if it, or a service's, is not allowed."""
    check_named_images(spec, layers)
    ceilings = ceilings_of(layers)
    if not (spec.base or spec.build):
        _require_listed(ceilings, DEFAULT_BASE, "No image is named, and the default one's base", "pass --image with")
    denial = ceilings.deny_builds()
    return replace(spec, no_builds=denial.reason if denial else None)


def check_named_images(spec: ImageSpec, layers: Sequence[Layer]) -> None:
    """Raises `PolicyError` for an image, build or service that the layers ask for and the organisation rules out."""
    ceilings = ceilings_of(layers)
    whole = flatten(layers)

    def place(key: str) -> str:
        """Names the last layer that sets a key. A devcontainer has no lines to name."""
        setters = (layer.origin(f"sandbox.{key}") for layer in reversed(layers) if layer.sandbox.get(key))
        return f"{next(setters, 'The sandbox')}: "

    if denial := ceilings.deny_builds():
        if spec.build:
            fix = f"pass --image with {_READY_IMAGE}"
            raise _refusal(f"{place('dockerfile')}{spec.build.name} is refused, since {denial.reason}; {fix}.")
        if spec.packages:
            fix = f"remove sandbox.packages, and name {_READY_IMAGE}"
            raise _refusal(
                f"{place('packages')}{name_list(spec.packages)} can't be added, since {denial.reason}; {fix}."
            )
    if spec.base:
        _require_listed(ceilings, spec.base, f"{place('image')}the image", "name")
    if spec.build and ceilings.images:
        _check_dockerfile(spec.build, ceilings)
    for name, service in whole.sandbox.get("services", {}).items():
        if image := service.get("image"):
            owner = next(layer for layer in reversed(layers) if name in layer.sandbox.get("services", ()))
            _require_listed(ceilings, image, f"{owner.origin('sandbox.services')}: the service {name}'s image", "name")


def default_image_warnings(spec: ImageSpec, ceilings: Ceilings) -> Iterator[str]:
    """Yields a sentence if no image is named, and a ceiling is in the default one's way."""
    if spec.base or spec.build:
        return
    if listed := ceilings.list_without_image(DEFAULT_BASE):
        cause = f"the default one's base {DEFAULT_BASE} is not among {listed}"
    elif denial := ceilings.deny_builds():
        cause = f"the default one can't be built, since {denial.reason}"
    else:
        return
    yield f"No image is named, and {cause}; set sandbox.image, or each run needs --image."


def check_cluster(kubernetes: Mapping[str, Any], ceilings: Ceilings) -> None:
    """Raises `PolicyError` if the user's settings for Kubernetes would go round a ceiling."""
    if ceilings.hosts and kubernetes.get("accept_open_network"):
        raise _refusal(
            f"kubernetes.accept_open_network would let a pod go round {ceilings.hosts[0]}; remove it from your config."
        )


def _check_dockerfile(build: Build, ceilings: Ceilings) -> None:
    from agent_box.sandbox.docker.references import references

    for each in references(build.dockerfile.decode("utf-8-sig", "replace"), dict(build.arguments)):
        where = f"{build.name}, at {quoted(each.written)}: the image"
        if each.image:
            _require_listed(ceilings, each.image, where, "name")
        elif listed := next((one for one in ceilings.images if "*" not in one.patterns), None):
            raise _refusal(
                f"{where} is not known before the build, so it can't be held to {listed}; "
                "write its name out, or give its variables in sandbox.build_args."
            )


def _require_listed(ceilings: Ceilings, image: str, subject: str, verb: str) -> None:
    if listed := ceilings.list_without_image(image):
        fix = f"{verb} one of {name_list(listed.patterns, 10)}" if listed.patterns else "ask whoever manages that list"
        raise _refusal(f"{subject} {image} is not among {listed}; {fix}.")


def _refusal(text: str) -> PolicyError:
    return PolicyError(on_one_line(text))
