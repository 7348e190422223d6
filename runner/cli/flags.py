"""The flags and arguments that commands share."""

import functools
import inspect
from collections.abc import Callable, Collection
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option


class Mode(StrEnum):
    """The values of `--mode`."""

    READ_ONLY = "read-only"
    ASK = "ask"
    EDIT = "edit"
    AUTO = "auto"


class Changes(StrEnum):
    """The values of `--changes`."""

    APPLY = "apply"
    KEEP = "keep"
    BRANCH = "branch"
    LIVE = "live"


class Approve(StrEnum):
    """The values of `--approve`."""

    COMMANDS = "commands"
    EFFECTS = "effects"


class EngineName(StrEnum):
    """The values of `--engine`."""

    DOCKER = "docker"
    KUBERNETES = "kubernetes"


class Format(StrEnum):
    """The values of `--output`."""

    TEXT = "text"
    JSON = "json"
    JSONL = "jsonl"


def examples(*lines: str) -> str:
    """Returns examples for the end of a command's help. The backspace keeps the lines from being joined."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def complete_session(incomplete: str) -> list[str]:
    """Completes a session's id in the shell."""
    from agent_box.runner.log.stored import session_ids
    from agent_box.runner.util.home import Home

    return [name for name in ("last", *session_ids(Home.find())) if name.startswith(incomplete)]


def _start_debug_log(wanted: bool) -> None:
    if wanted:
        from agent_box.runner.cli.verbose import start_debug_log

        start_debug_log()


_REPO = Option(metavar="DIR", help="A git repo, a folder inside one, or a plain folder.")
Repo = Annotated[Path, _REPO]
AnyRepo = Annotated[Path | None, _REPO]  # for commands that know one already
Id = Annotated[
    str,
    Argument(metavar="ID", help="A session's id, a unique prefix of one, or `last`.", autocompletion=complete_session),
]
Image = Annotated[
    str | None, Option(metavar="NAME", help="The sandbox's image, in place of the policy's. Also AGENT_BOX_IMAGE.")
]
Engine = Annotated[EngineName | None, Option(help="Where the sandbox runs. Default: your config's, else `docker`.")]
ModelName = Annotated[
    str | None,
    Option(
        metavar="PROVIDER/NAME",
        help="The model. Default: AGENT_BOX_MODEL, your config's, or that of a key that is set.",
    ),
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The provider's address, ending in `/v1` or its like.")]
Output = Annotated[
    Format, Option(help="`text` is the answer on stdout and progress on stderr, `json` the result, `jsonl` each event.")
]
PolicyFiles = Annotated[
    list[Path] | None,
    Option("--policy", metavar="FILE", help="A policy or preset to use in place of the repo's. Repeatable."),
]
PolicyRef = Annotated[str | None, Option("--policy-ref", metavar="REF", help="Read the repo's policy from a git ref.")]
DecidingMode = Annotated[Mode | None, Option(help="Decide as in this mode.")]
Allow = Annotated[list[str] | None, Option(metavar="RULE", help="An allow rule, such as 'bash(pytest *)'. Repeatable.")]
Deny = Annotated[list[str] | None, Option(metavar="RULE", help="A deny rule, such as 'edit(docs/**)'. Repeatable.")]
Publish = Annotated[
    list[str] | None, Option(metavar="[HOSTPORT:]PORT", help="Open a port of the sandbox on 127.0.0.1. Repeatable.")
]
Message = Annotated[
    str | None, Option(metavar="TEXT", help="The commit message on a branch. Default: one that describes the change.")
]
Verbose = Annotated[
    bool,
    Option("--verbose", callback=_start_debug_log, help="Write a debug log to stderr, or at a terminal to a file."),
]


def _number(text: str) -> Any:
    return Option(min=1, metavar="N", help=text)


def _file(text: str) -> Any:
    return Option(metavar="FILE", help=text)


class RunFlags(NamedTuple):
    """The flags of `run`, which `resume`, `replay`, `task` and `batch` take too."""

    repo: AnyRepo = None
    mode: Annotated[Mode | None, Option(help="What the agent may do without asking. Default: `ask`.")] = None
    approve: Annotated[
        Approve | None,
        Option(help="With `effects`, commands run unasked and you approve their diffs. Default: `commands`."),
    ] = None
    model: ModelName = None
    base_url: BaseUrl = None
    image: Image = None
    engine: Engine = None
    changes: Annotated[
        Changes | None,
        Option(
            help="Where changes go: to the working tree after each turn (`apply`, the default) or each call (`live`), "
            "to a `branch`, or nowhere until you apply them (`keep`)."
        ),
    ] = None
    branch: Annotated[
        str | None, Option(metavar="NAME", help="The branch for `--changes branch`. Default: `agent-box/ID`.")
    ] = None
    message: Message = None
    base: Annotated[
        list[str] | None, Option(metavar="REF", help="A git ref to bring into the sandbox. Repeatable.")
    ] = None
    setup: Annotated[list[str] | None, Option(metavar="COMMAND", help="One more set-up command. Repeatable.")] = None
    rebuild: Annotated[bool, Option("--rebuild", help="Run set-up again, ignoring its cache.")] = False
    publish: Publish = None
    attach: Annotated[list[Path] | None, _file("A picture or a text file for the prompt. Repeatable.")] = None
    output: Output = Format.TEXT
    check: Annotated[
        str | None, Option(metavar="COMMAND", help="A command that must pass for the run to complete.")
    ] = None
    output_schema: Annotated[
        str | None, _file("A JSON Schema that the last reply must fit; `none` drops a session's own.")
    ] = None
    attempts: Annotated[int | None, _number("Turns in all, while --check or --output-schema fails. Default: 3.")] = None
    best_of: Annotated[
        int | None,
        Option(metavar="N", help="For `run`: of N sessions (up to 16), deliver the smallest change that passes."),
    ] = None
    policy: PolicyFiles = None
    policy_ref: PolicyRef = None
    allow: Allow = None
    deny: Deny = None
    fail_on_denial: Annotated[bool, Option("--fail-on-denial", help="End as `blocked` if any call was denied.")] = False
    max_steps: Annotated[int | None, _number("Stop after this many model requests. Default: 200.")] = None
    token_budget: Annotated[int | None, _number("Stop after this many tokens, in and out.")] = None
    cost_budget: Annotated[float | None, Option(metavar="USD", help="Stop after this cost.")] = None
    time_budget: Annotated[float | None, Option(metavar="SECONDS", help="Stop after this long.")] = None
    instructions: Annotated[list[Path] | None, _file("Add a section to the system prompt. Repeatable.")] = None
    system_prompt: Annotated[list[Path] | None, _file("Replace the whole system prompt.")] = None
    summary_model: Annotated[
        str | None, Option(metavar="PROVIDER/NAME", help="The model that summarises a long history.")
    ] = None
    max_retries: Annotated[
        int | None, Option(min=0, metavar="N", help="Retries of a failed model request. Default: 7.")
    ] = None
    context_window: Annotated[int | None, _number("The model's context window, in tokens.")] = None
    max_output_tokens: Annotated[int | None, _number("The longest reply, in tokens.")] = None
    reasoning: Annotated[
        str | None, Option(metavar="EFFORT", help="The model's reasoning effort, such as `low` or `high`.")
    ] = None


def with_run_flags(command: Callable[..., None], names: Collection[str] = RunFlags._fields) -> Callable[..., None]:
    """Turns a command's `flags: RunFlags` parameter into one option for each field, or for each of `names`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        command(flags=RunFlags(**{name: arguments.pop(name) for name in names}), **arguments)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "flags"]
    shared = [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(RunFlags).parameters.values()]
    return _declaring(wrapper, [*own, *(each for each in shared if each.name in names)])


def with_verbose(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--verbose` to a command. The option's callback does the work, so the command is not given it."""

    @functools.wraps(command)
    def wrapper(*, verbose: object, **arguments: Any) -> None:
        command(**arguments)

    verbose = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)
    return _declaring(wrapper, [*inspect.signature(command).parameters.values(), verbose])


def _declaring(function: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """Gives a function the signature from which typer makes its options."""
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    return function
