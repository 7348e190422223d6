"""Whether an image's name matches a pattern, however either is spelt."""

from fnmatch import fnmatchcase

_HUB = "docker.io"


def matches(image: str, pattern: str) -> bool:
    """Says whether a pattern with `*` covers an image. A `*` in the registry's name never reaches past its slash."""
    if pattern == "*":
        return True
    pairs = zip(_in_full(image), _in_full(pattern), strict=True)
    return all(fnmatchcase(part, wanted.replace("[", "[[]")) for part, wanted in pairs)


def _in_full(name: str) -> tuple[str, str]:
    """Returns the registry and the rest, with all that Docker would fill in."""
    registry, slash, rest = name.partition("/")
    if not (slash and (registry in ("localhost", "*") or {".", ":"} & set(registry) or registry != registry.lower())):
        registry, rest = _HUB, name
    registry = _HUB if registry == f"index.{_HUB}" else registry.lower()
    if registry == _HUB and "/" not in rest and rest != "*":
        rest = f"library/{rest}"
    tagged, at, digest = rest.partition("@")
    if at:  # the engine then ignores the tag, so that says nothing about the content
        return registry, f"{tagged.partition(':')[0]}:@{digest}"
    return registry, rest if ":" in rest or rest.endswith("*") else f"{rest}:latest"
