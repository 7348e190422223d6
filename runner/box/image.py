"""From a policy to the image that it asks for."""

from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.engine import Build, ImageSpec


def image_spec(loaded: LoadedPolicy, source: Source) -> ImageSpec:
    """With neither `base` nor `build`, the policy names no image, and the caller may set `base`."""
    sandbox = loaded.policy.sandbox
    packages = tuple(sorted(set(sandbox.packages)))
    if not sandbox.dockerfile:
        return ImageSpec(sandbox.image, packages)
    arguments = tuple(sorted(sandbox.build_args.items()))
    return ImageSpec(None, packages, Build(sandbox.dockerfile, loaded.read_file(sandbox.dockerfile), arguments))
