"""The rule that "always" saves for a command."""

import re
from collections.abc import Sequence

from agent_box.policies.shell import wrappers
from agent_box.policies.shell.patterns import Pattern
from agent_box.policies.shell.words import Word

# Programs whose first operand, a subcommand or a script, says what they will do.
_HAVE_SUBCOMMANDS = re.compile(
    r"""git|gh|hg|svn|npm|pnpm|yarn|bun|deno|cargo|rustup|go|pip[\d.]*|pipx|uv|poetry|pipenv|pdm|hatch|conda|mamba
    |micromamba|docker|podman|kubectl|helm|terraform|aws|gcloud|az|apt|apt-get|apk|dnf|brew|gem|bundle|rails|rake|mix
    |composer|dotnet|mvnw?|gradlew?|swift|dart|flutter|bazel|make|just|ruff|pre-commit|alembic|django-admin|manage\.py
    |systemctl|openssl|python[\d.]*|node|ruby|perl|php|bash|sh|source|\.""",
    re.VERBOSE,
)
_VALUED = ("-C", "-c", "--prefix", "--git-dir", "--work-tree", "--directory", "--cwd", "--filter", "-f", "-W", "-X")


def suggest(words: Sequence[Word]) -> Pattern | None:
    """Returns a pattern of the program, its subcommand if it has any, and `*`.

    A wrapper is kept, with what it runs. None if one of those words is an expansion.
    """
    start = 0
    while inner := wrappers.inner_command_start(words, start):
        start = inner
    kept = words[: _subcommand(words, start) + 1]
    return Pattern(tuple(word.text for word in kept), True) if all(word.exact for word in kept) else None


def _subcommand(words: Sequence[Word], start: int) -> int:
    name = words[start].program
    if not _HAVE_SUBCOMMANDS.fullmatch(name):
        return start
    at = start + 1
    while at < len(words) and words[at].text.startswith(("-", "+")):
        if words[at].text in ("-c", "-e", "-") and name != "git":  # code follows, not a name
            return start
        at += 2 if words[at].text in _VALUED else 1
    if at >= len(words):
        return start
    return at if not words[at].exact or re.fullmatch(r"[\w./:@-]+", words[at].text) else start
