"""Works out the image that a policy asks for. A Dockerfile gets only the files that it needs and may have."""

import copy
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import combine
from agent_box.policies.policy import Policy
from agent_box.policies.spelling import quoted
from agent_box.runner.config.files import Missing, RefFiles, RepoFiles, Unreadable
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.config.project import project_layers
from agent_box.runner.workspace.git import git, git_text
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.secrets import has_private_key, has_secret_name
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.walk import Walk
from agent_box.sandbox.engine import Build, ContextFile, ImageSpec

MAX_CONTEXT_BYTES = 512 << 20

Wanted = Callable[[str], bool]  # asked about paths from the repo's top


def image_spec(loaded: LoadedPolicy, source: Source) -> ImageSpec:
    """Describes the image that a policy asks for.

    With neither `base` nor `build`, the policy names no image, and the caller may set `base`.
    """
    sandbox = loaded.policy.sandbox
    packages = tuple(sorted(set(sandbox.packages)))
    if not sandbox.dockerfile:
        return ImageSpec(sandbox.image, packages)
    return ImageSpec(None, packages, _build(loaded, source, sandbox.dockerfile))


def _build(loaded: LoadedPolicy, source: Source, name: str) -> Build:
    from agent_box.sandbox.docker.dockerfile import needs_of
    from agent_box.sandbox.docker.patterns import DockerIgnore, Pattern

    sandbox = loaded.policy.sandbox
    repo = loaded.files
    dockerfile = loaded.read_file(name)
    needs = needs_of(dockerfile.decode("utf-8-sig", "replace"), sandbox.build_args)
    folder = _context_folder(repo, sandbox.build_context or os.path.dirname(name))
    prefix = "".join(f"{part}/" for part in folder.relative_to(repo.top).parts)
    patterns = {text: Pattern(text) for text in needs.sources}
    ignore = DockerIgnore(_ignore_text(repo, source.folder / f"{name}.dockerignore", folder / ".dockerignore"))
    hides = _hides(loaded, source)

    def wanted(path: str) -> bool:
        inside = path.removeprefix(prefix)
        return (
            path.startswith(prefix)
            and any(pattern.covers(inside) for pattern in patterns.values())
            and not (ignore.excludes(inside) or has_secret_name(os.path.basename(path)) or hides(path))
        )

    found: Iterable[ContextFile] = ()
    if patterns and isinstance(repo, RefFiles):
        found = _from_commit(repo.top, repo.commit, wanted)
    elif patterns:
        found = _from_disk(source, loaded.home.folder, wanted)
    files = tuple(
        ContextFile(file.path.removeprefix(prefix), file.mode, file.data)
        for file in found
        if not has_private_key(file.data)
    )
    regular = [file.path for file in files if stat.S_ISREG(file.mode)]
    withheld = tuple(text for text, pattern in patterns.items() if not any(map(pattern.covers, regular)))
    return Build(
        name=name,
        dockerfile=dockerfile,
        arguments=tuple(sorted(sandbox.build_args.items())),
        files=files,
        withheld=withheld,
        buildkit=needs.buildkit,
        target=sandbox.build_target,
    )


def _context_folder(repo: RepoFiles, name: str) -> Path:
    folder = Path(os.path.normpath(repo.folder / name))
    if "\0" in name or not folder.is_relative_to(repo.top):
        raise PolicyError(f"The build context {quoted(name)} is outside the repo; name a folder in it.")
    if any(repo.link(each) is not None for each in (folder, *folder.parents)):
        raise PolicyError(f"The build context {quoted(name)} leads through a link; name the folder itself.")
    return folder


def _ignore_text(repo: RepoFiles, *candidates: Path) -> str:
    for path in candidates:
        try:
            with suppress(Missing):
                return repo.read(path).data.decode("utf-8-sig", "replace")
        except Unreadable as error:
            raise PolicyError(f"{quoted(repo.name(path))} {error}; make it a file in the repo.") from None
    return ""


def _hides(loaded: LoadedPolicy, source: Source) -> Wanted:
    """Returns a test of whether a path is hidden from the build.

    The session's rules end at its workspace. A file beyond is also judged by the policies of the folders above.
    """
    top = loaded.files.top

    @cache
    def seen_from(folder: Path) -> Policy:
        files = copy.copy(loaded.files)
        files.folder = folder
        return combine(project_layers(Source(folder, source.git_top), files))

    def hides(path: str) -> bool:
        folder = Path(os.path.commonpath([top / path, source.folder]))
        inside = (top / path).relative_to(folder).as_posix()
        return loaded.policy.hides(inside) or (folder != source.folder and seen_from(folder).hides(inside))

    return hides


def _from_disk(source: Source, home: Path, wanted: Wanted) -> Iterator[ContextFile]:
    top = source.git_top or source.folder
    try:
        walk = Walk(top, source.git_top, lambda path: not wanted(path))
        walk.run(avoid=home)
        _check_size(sum(stamp[1] for stamp in walk.files.values()))
        for path, (mode, *_) in sorted(walk.files.items()):
            if stat.S_ISLNK(mode):
                yield _file(path, mode, os.fsencode(os.readlink(top / path)))
            else:
                with open(os.open(top / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    yield _file(path, mode, file.read())
    except OSError as error:
        raise PolicyError(
            f"The Dockerfile's context can't be read ({quoted(str(error.filename))}: {error.strerror}); "
            "change its permissions, or list it in .gitignore."
        ) from None


def _from_commit(top: Path, commit: str, wanted: Wanted) -> Iterator[ContextFile]:
    rows = (row.partition("\t") for row in git_text(top, "ls-tree", "-r", "-l", "-z", commit).split("\0")[:-1])
    entries = {path: entry.split() for entry, _, path in rows if is_safe(path) and wanted(path)}
    # A submodule has no size, and neither has a file that a partial clone lacks.
    blobs = [(path, mode, blob, int(size)) for path, (mode, _, blob, size) in sorted(entries.items()) if size.isdigit()]
    _check_size(sum(size for *_, size in blobs))
    output = git(top, "cat-file", "--batch", stdin="".join(f"{blob}\n" for _, _, blob, _ in blobs).encode()).stdout
    end = -1
    for path, mode, _, size in blobs:
        start = output.index(b"\n", end + 1) + 1
        end = start + size
        yield _file(path, int(mode, 8), output[start:end])


def _file(path: str, mode: int, data: bytes) -> ContextFile:
    """Makes a context file.

    It gets git's modes, so that the umask neither causes a build nor keeps the sandbox's user out.
    """
    permissions = 0o755 if mode & stat.S_IXUSR or stat.S_ISLNK(mode) else 0o644
    return ContextFile(path, stat.S_IFMT(mode) | permissions, data)


def _check_size(size: int) -> None:
    if size > MAX_CONTEXT_BYTES:
        raise PolicyError(
            f"The Dockerfile copies {size >> 20:,} MiB, over the limit of {MAX_CONTEXT_BYTES >> 20} MiB; "
            "copy less, or list large files in .dockerignore."
        )
