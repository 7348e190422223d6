"""The tools that search the workspace."""

from dataclasses import replace

from pydantic import Field

from agent_box.policies.aliases import holds
from agent_box.runner.tools.definition import Context, Outcome
from agent_box.runner.tools.diagnosis import undecodable, what_stopped
from agent_box.runner.tools.files import PathArguments, PathTool, Word, relative
from agent_box.runner.util.text import name_list
from agent_box.sandbox.answers import Finished
from agent_box.sandbox.guest.frames import SEARCH_SECONDS


class SearchArguments(PathArguments):
    """The arguments of `glob`, which `grep` takes too."""

    pattern: Word = Field(min_length=1, max_length=20_000)
    path: Word = Field(".", max_length=4096, description="Where to look.")


class GrepArguments(SearchArguments):
    """The arguments of `grep`."""

    glob: Word = Field("", max_length=4096, description="Only files like this, such as *.py.")
    ignore_case: bool = False
    context: int = Field(0, ge=0, le=1000, description="Lines to show around each match.")
    files_only: bool = Field(False, description="List only the files' names.")
    limit: int = Field(0, ge=0, description="The most matches or files to show.")


class Grep(PathTool[GrepArguments]):
    """Searches files for a regular expression."""

    name = "grep"
    effect = "read"
    arguments = GrepArguments
    description = (
        "Search a file or folder for a regular expression (ripgrep syntax), and list `path:line:text`. Skips binary "
        "files and those that git ignores. In a very long line it shows the text around each match, and the column."
    )

    def label(self, arguments: GrepArguments, target: str) -> str:
        return _label(arguments.pattern, target, arguments.glob)

    async def run(self, arguments: GrepArguments, target: str, context: Context) -> Outcome:
        path = relative(target)
        skip = context.policy.unsearched(path)
        if skip and (alias := next((each for each in context.container.options.aliases if holds(target, each)), None)):
            # The patterns are matched from /workspace, so they would miss the same files there.
            return Outcome(f"{target} holds {alias}, which is the workspace; search that by itself.", is_error=True)
        done = await context.container.grep(
            arguments.pattern,
            path,
            self._repo.in_sandbox(arguments.glob),
            arguments.ignore_case,
            context.capture,
            skip=skip,
            context=arguments.context,
            files_only=arguments.files_only,
            limit=arguments.limit or None,
        )
        outcome = _outcome(done, context, "No matches.")
        if not done.skipped:
            return outcome
        names = name_list(done.skipped)
        note = f"not searched, since reading them needs approval: {names}; give one as `path` to ask for it"
        return replace(outcome, notes=(*outcome.notes, note))


class Glob(PathTool[SearchArguments]):
    """Lists files by name."""

    name = "glob"
    effect = "read"
    arguments = SearchArguments
    description = (
        "List files by name, sorted. A pattern without a slash (`*.py`) matches at any depth; one with a slash "
        "(`src/**/*.{ts,tsx}`) starts at `path`. Skips files that git ignores."
    )

    def label(self, arguments: SearchArguments, target: str) -> str:
        return _label(arguments.pattern, target)

    async def run(self, arguments: SearchArguments, target: str, context: Context) -> Outcome:
        pattern = self._repo.in_sandbox(arguments.pattern)
        done = await context.container.glob(pattern, relative(target), context.capture)
        return _outcome(done, context, "No files match.")


def _label(pattern: str, path: str, glob: str = "") -> str:
    places = " ".join(each for each in (path, glob) if each not in ("", "."))
    return f"{pattern} in {places}" if places else pattern


def _outcome(done: Finished, context: Context, nothing: str) -> Outcome:
    notes = (*what_stopped(done, context.capture, SEARCH_SECONDS), *undecodable(done.output))
    if done.has_more:
        notes = (*notes, "there are more matches past `limit`")
    failed = done.exit_code not in (0, 1) and not done.has_more  # ripgrep exits with 1 if it finds nothing
    if not (done.output.size or notes):
        return Outcome(nothing)
    return Outcome(done.output, notes, is_error=failed)
