"""A repo's own policies, from its top down to the workspace, and the files that trust in them is pinned to."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agent_box.policies.decision import Rule
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.placeholders import filled
from agent_box.policies.rules import literal_glob
from agent_box.policies.settings import McpServer
from agent_box.policies.spelling import quoted
from agent_box.runner.config.files import File, Missing, RefFiles, RepoFiles, Unreadable
from agent_box.runner.config.trust import digest, folders_from_top
from agent_box.runner.workspace.paths import fold
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.engine import without_alias
from agent_box.sandbox.guest.ignore import Rules, rebase

POLICY_PATH = ".agent-box/policy.yaml"
MAX_NAMED_FILES = 500
_SCRIPT = r".*\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|lua|jar|mk)"
_INTERPRETER = r"(.*/)?((ba|z|da)?sh|source|\.|python[0-9.]*|node|ruby|perl)"


def project_layers(source: Source, files: RepoFiles) -> list[Layer]:
    """Reads the policy of each folder from the repo's top down to the workspace, with its pins."""
    layers = []
    for folder in folders_from_top(source):
        if file := _find(folder, files):
            from agent_box.runner.config.chain import read_chain

            chain = read_chain(file, "project", files)
            layer = with_services(moved_down(chain.layer, source.folder.relative_to(folder)), files)
            documents = {folder / POLICY_PATH: file} | {each.path: each for each in chain.files[1:]}
            documents |= _named_by("compose", layer, files)
            layer = pinned(layer, documents, _programs(layer, files), files)
            layers.append(protected(layer, chain.files, source))
    return layers


def with_services(layer: Layer, files: RepoFiles) -> Layer:
    """Returns a layer with the services of its Compose file, if it names one."""
    if "compose" not in layer.sandbox:
        return layer
    from agent_box.runner.config.compose.services import with_compose

    return with_compose(layer, files)


def pinned(layer: Layer, documents: Mapping[Path, File], programs: Mapping[Path, File], files: RepoFiles) -> Layer:
    """Returns the layer with the pins of the YAML `documents` that it is read from and the `programs` that it runs.

    Only a document's comments may change freely. What is a comment in a program depends on what runs it.
    """
    from agent_box.policies.documents import content_of

    pins = {pin_name(path, files): digest(file.data) for path, file in {**documents, **programs}.items()}
    run = {file.path for file in programs.values()}
    only_read = {path: file for path, file in documents.items() if file.path not in run}
    meanings = {pin_name(path, files): digest(content_of(file.data)) for path, file in only_read.items()}
    return replace(layer, pins=pins, meanings=meanings)


def pin_name(path: Path, files: RepoFiles) -> str:
    """Returns a file's name in a set of pins: its path from the top of the repo."""
    return os.path.relpath(path, files.top)


def protected(layer: Layer, used: Iterable[File], source: Source) -> Layer:
    """Adds rules that deny edits to the layer's own files, which could otherwise free the next session."""
    inside = inside_workspace((path for file in used for path in (*file.links, file.path)), source)
    origin = f"{layer.name} (a policy's own files are always protected)"
    rules = [Rule("deny", "edit", literal_glob(path), origin) for path in inside if not path.startswith(".agent-box/")]
    return replace(layer, rules=(*layer.rules, *dict.fromkeys(rules)))


def inside_workspace(paths: Iterable[Path], source: Source) -> list[str]:
    """Returns those of the host's paths that lie in the workspace, as seen from there."""
    depth = len(source.folder.parts)
    start = fold(os.path.join(source.folder, ""))
    return ["/".join(path.parts[depth:]) for path in paths if fold(str(path)).startswith(start)]


def _find(folder: Path, files: RepoFiles) -> File | None:
    path = folder / POLICY_PATH
    try:
        return files.read(path)
    except Unreadable as error:
        if not isinstance(error, Missing) or files.link(path) is not None:
            cause = "is a link to nothing" if isinstance(error, Missing) else error
            raise PolicyError(f"{files.name(path)} {cause}; make it a file in the repo, or use --policy.") from None
    with suppress(Unreadable):
        misnamed = files.read(path.with_suffix(".yml"))
        raise PolicyError(f"{misnamed.name} would not be applied; rename it to policy.yaml.")
    return None


def moved_down(layer: Layer, way: Path) -> Layer:
    """Returns the layer of a folder above the workspace, with its paths as seen from the workspace."""
    if not way.parts:
        return layer
    rules: list[Rule] = []
    for rule in layer.rules:
        if rule.kind in ("read", "edit"):
            patterns = _rebased(rule.pattern, way, ignore_case=rule.verdict != "allow")
            rules += [replace(rule, pattern=pattern) for pattern in patterns]
        else:
            rules.append(rule)
    sandbox = dict(layer.sandbox)
    sandbox.pop("devcontainer", None)  # it chooses among that folder's own, and only the workspace's are used
    for key in sandbox.keys() & {"include", "cache_inputs"}:
        sandbox[key] = [each for glob in sandbox[key] for each in _rebased(glob, way, False)]
    for key in sandbox.keys() & {"dockerfile", "build_context", "compose"}:
        sandbox[key] = "../" * len(way.parts) + sandbox[key]
    examples = tuple(each for each in layer.examples if each.kind not in ("read", "edit"))
    return replace(layer, rules=tuple(rules), sandbox={k: v for k, v in sandbox.items() if v}, examples=examples)


def _rebased(glob: str, way: Path, ignore_case: bool) -> list[str]:
    if Rules({"": glob}, ignore_case).covers(way.as_posix(), is_dir=True):
        return ["**"]
    return rebase(glob, way.as_posix(), ignore_case).split("\n")[:-1]


def named_files(layer: Layer, files: RepoFiles) -> dict[Path, File]:
    """Reads the Dockerfile, the Compose file, and the scripts that the layer's commands run.

    Data, such as a lockfile, may change freely.
    """
    return _programs(layer, files) | _named_by("compose", layer, files)


def _programs(layer: Layer, files: RepoFiles) -> dict[Path, File]:
    found = named_dockerfile(layer, files)
    if isinstance(files, RefFiles):  # the user chose the commit, and each look-up would start git
        return found
    return found | named_scripts(layer, files)


def named_dockerfile(layer: Layer, files: RepoFiles) -> dict[Path, File]:
    """Reads the layer's Dockerfile, if it has one."""
    return _named_by("dockerfile", layer, files)


def _named_by(key: str, layer: Layer, files: RepoFiles) -> dict[Path, File]:
    if not (name := layer.sandbox.get(key)):
        return {}
    try:
        return {files.folder / name: files.read(files.folder / name)}
    except Unreadable as error:
        origin = layer.origin(f"sandbox.{key}")
        raise PolicyError(f"{origin}: sandbox.{key}: {quoted(name)} {error}; name a file in the repo.") from None


def named_scripts(layer: Layer, files: RepoFiles, within: str = "") -> dict[Path, File]:
    """Reads the scripts that the layer's commands name. They run in the workspace's folder `within`."""
    found = {}
    words = {(word, is_run) for word, is_run in _words(layer) if is_run or "/" in word or re.fullmatch(_SCRIPT, word)}
    if len(words) > MAX_NAMED_FILES:
        raise PolicyError(f"{layer.name}: its commands name over {MAX_NAMED_FILES} paths; move them into a script.")
    for word, is_run in sorted(words):
        plain = without_alias(word, layer.sandbox.get("workspace_aliases", ()))
        path = files.folder / (plain.removeprefix("/workspace/") if plain.startswith("/") else Path(within, plain))
        with suppress(Unreadable):
            file = files.read(path)
            if is_run or re.fullmatch(_SCRIPT, word) or file.data.startswith(b"#!"):
                found[path] = file
    return found


def _words(layer: Layer) -> Iterator[tuple[str, bool]]:
    """Yields the words of the layer's commands, each with whether it stands where a script would."""
    lines = [*layer.sandbox.get("setup", ()), *layer.sandbox.get("start", ()), *layer.after_edit]
    services = [each for each in layer.sandbox.get("services", {}).values() if "image" not in each]
    runs = [service.get(key) for service in services for key in ("command", "ready")]
    lines += [shlex.join(each) if isinstance(each, list) else each for each in runs if isinstance(each, str | list)]
    commands = [words for server in layer.mcp.values() for words in _server_commands(server)]
    commands += [words for line in lines for words in _commands_in(line)]
    for words in commands:
        for n, word in enumerate(words):
            if n == 0:
                yield word, "/" in word
            else:
                yield word, bool(re.fullmatch(_INTERPRETER, words[n - 1]))


def _commands_in(line: str) -> Iterator[list[str]]:
    """Yields the words of each command in a shell's line, and also its quoted parts."""
    for part in re.split(r"[;&|()`\n]", line):
        yield re.findall(r"""[^\s"'<>=]+""", part)
        yield [found[1] for found in re.findall(r"""(["'])(.+?)\1""", part)]


def _server_commands(server: McpServer) -> Iterator[list[str]]:
    """Yields a server's command, and those that a shell would find in it, with paths as seen from the workspace."""
    folder, *argv = (filled(word, {"PWD": "/workspace"}.get) for word in (server.cwd, *server.argv))
    for words in (argv, *_commands_in(" ".join(argv))):
        yield [os.path.join(folder, word) for word in words]
