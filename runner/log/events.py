"""Everything that can happen in a session. The log holds these, and all else is derived from them."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from agent_box.runner.model.types import AssistantMessage, Chunk, Setting, ToolSpec, Usage
from agent_box.runner.workspace.tree import Change

FORMAT = 1
TITLE_CHARACTERS = 200

Status = Literal[
    "completed", "failed", "diverged", "blocked", "limit", "loop",
    "model_error", "sandbox_error", "conflict", "interrupted"
]  # fmt: skip
Purpose = Literal["reply", "summary"]
Failure = Literal["transient", "overflow", "fatal", "refusal", "cut_off", "empty", "interrupted"]
Chunks = list[Any]  # each a list: the chunk's kind, then its fields
Who = Literal["agent", "user", "setup", "task"]


@dataclass(frozen=True)
class SessionStarted:
    """The first line of every log."""

    format: int
    version: str
    session: str
    repo: str
    store: str  # the name of the store that holds its files
    replays: str | None = None  # the session that this one is a replay of
    type: Literal["session_started"] = "session_started"


@dataclass(frozen=True)
class RunStarted:
    """One invocation, with the settings that it runs under."""

    repo: str
    mode: str
    layers: list[dict[str, Any]]  # of the policy
    settings: dict[str, Any]  # the rest
    type: Literal["run_started"] = "run_started"


@dataclass(frozen=True)
class WorkspaceOpened:
    """The files that the session starts with."""

    tree: str  # a digest in the repo's store
    type: Literal["workspace_opened"] = "workspace_opened"


@dataclass(frozen=True)
class GitSet:
    """How to make the sandbox's .git."""

    seed: dict[str, Any]
    hidden: tuple[str, ...] = ()  # the patterns of the paths that it must not hold
    files: dict[str, str] = field(default_factory=dict)  # its history, by digest, if that came in a bundle
    type: Literal["git_set"] = "git_set"


@dataclass(frozen=True)
class HeadMoved:
    """The sandbox's git HEAD. Either part may be empty."""

    who: Who
    branch: str
    commit: str
    type: Literal["head_moved"] = "head_moved"


@dataclass(frozen=True)
class IgnoreRulesSet:
    rules: str  # the digest of a JSON object: gitignore text by folder
    ignore_case: bool
    type: Literal["ignore_rules_set"] = "ignore_rules_set"


@dataclass(frozen=True)
class SandboxStarted:
    image: str
    type: Literal["sandbox_started"] = "sandbox_started"


@dataclass(frozen=True)
class SetUpFinished:
    cached: bool
    seconds: float
    type: Literal["set_up_finished"] = "set_up_finished"


@dataclass(frozen=True)
class TurnStarted:
    title: str = ""  # the start of the prompt, for listings
    task: bool = False  # whether it is a task file's steps, and not one prompt
    type: Literal["turn_started"] = "turn_started"


@dataclass(frozen=True)
class MessageAdded:
    """A user-role message: the user's words, or the runner's."""

    text: str
    source: Literal["user", "context"]
    facts: dict[str, str] = field(default_factory=dict)  # those that it states
    type: Literal["message_added"] = "message_added"


@dataclass(frozen=True)
class HeaderSet:
    """All of a request but its history. It holds until the next one."""

    provider: str
    model: str
    system: str
    tools: tuple[ToolSpec, ...]
    settings: dict[str, Setting]
    instructions: str = ""  # the repo's own, as `system` was offered them
    type: Literal["header_set"] = "header_set"


@dataclass(frozen=True)
class StepStarted:
    step: int
    purpose: Purpose = "reply"
    model: str = ""
    window: int = 0  # the tokens that its results are sized for, which an overflow may have lowered
    type: Literal["step_started"] = "step_started"


@dataclass(frozen=True)
class ModelReplied:
    step: int
    message: AssistantMessage
    finish: str
    usage: Usage
    chunks: Chunks
    type: Literal["model_replied"] = "model_replied"


@dataclass(frozen=True)
class StepFailed:
    """An attempt that leaves nothing in the history."""

    step: int
    error: str
    kind: Failure
    usage: Usage
    chunks: Chunks
    retry_in: float | None = None  # seconds; None if it is not tried again
    type: Literal["step_failed"] = "step_failed"


@dataclass(frozen=True)
class Compacted:
    step: int
    summary: str  # the model's
    text: str  # the one message that the history starts again with
    usage: Usage
    chunks: Chunks
    type: Literal["compacted"] = "compacted"


@dataclass(frozen=True)
class Denial:
    tool: str
    target: str
    reason: str


@dataclass(frozen=True)
class Decided:
    """The policy's word on a call, a change or a host, and the user's if they were asked."""

    step: int
    tool: str
    target: str
    verdict: Literal["allow", "ask", "deny"]
    reason: str
    rule: str | None = None
    answer: Literal["yes", "no", "unavailable"] | None = None
    saved: tuple[str, ...] = ()  # the rules that an "always" added
    type: Literal["decided"] = "decided"

    @property
    def allowed(self) -> bool:
        return self.verdict == "allow" or self.answer == "yes"


@dataclass(frozen=True)
class CallStarted:
    step: int
    call_id: str
    tool: str
    target: str
    type: Literal["call_started"] = "call_started"


@dataclass(frozen=True)
class CallFinished:
    step: int
    call_id: str
    text: str  # exactly what the model is told
    is_error: bool = False
    exit_code: int | None = None
    output: str | None = None  # the managed file, if there is one
    interrupted: bool = False  # whether it never ran to its end, so that a replay can't hold it to one
    type: Literal["call_finished"] = "call_finished"


@dataclass(frozen=True)
class CommandStarted:
    """A command of the caller's, not the model's."""

    who: Literal["check", "task"]
    command: str
    env: dict[str, str]
    timeout: float
    output: str  # the managed file that takes its output, if that is long
    type: Literal["command_started"] = "command_started"


@dataclass(frozen=True)
class CommandFinished:
    who: Literal["check", "task"]
    exit_code: int | None  # None if it was stopped
    text: str  # its output, bounded like a call's result
    type: Literal["command_finished"] = "command_finished"


@dataclass(frozen=True)
class JobStarted:
    job: int
    type: Literal["job_started"] = "job_started"


@dataclass(frozen=True)
class FilesChanged:
    """A checkpoint: how the sandbox's files differ from the last one."""

    step: int
    who: Who
    changes: tuple[Change, ...]
    shared: tuple[Change, ...] = ()  # for the user's edits: how the working tree had changed
    conflicts: tuple[str, ...] = ()  # and the files in which that left conflict markers
    type: Literal["files_changed"] = "files_changed"


@dataclass(frozen=True)
class Applied:
    changes: tuple[Change, ...]  # the sandbox's changes that were delivered
    writes: tuple[Change, ...]  # what that did to the working tree, after merging
    type: Literal["applied"] = "applied"


@dataclass(frozen=True)
class Branched:
    """The agent's changes were committed to a branch of the user's repo."""

    branch: str
    commit: str
    type: Literal["branched"] = "branched"


@dataclass(frozen=True)
class Undone:
    to: int  # the step at whose end the session now stands
    changes: tuple[Change, ...]  # to the sandbox's files
    shared: tuple[Change, ...] = ()  # those that take back what was applied
    writes: tuple[Change, ...] = ()  # what that did to the working tree, after merging
    type: Literal["undone"] = "undone"


@dataclass(frozen=True)
class Notice:
    """Something that the user should know."""

    text: str
    type: Literal["notice"] = "notice"


@dataclass(frozen=True)
class TurnFinished:
    status: Status
    error: str | None = None
    type: Literal["turn_finished"] = "turn_finished"


Event = (
    SessionStarted
    | RunStarted
    | WorkspaceOpened
    | GitSet
    | HeadMoved
    | IgnoreRulesSet
    | SandboxStarted
    | SetUpFinished
    | TurnStarted
    | MessageAdded
    | HeaderSet
    | StepStarted
    | ModelReplied
    | StepFailed
    | Compacted
    | Decided
    | CallStarted
    | CallFinished
    | CommandStarted
    | CommandFinished
    | JobStarted
    | FilesChanged
    | Applied
    | Branched
    | Undone
    | Notice
    | TurnFinished
)


@dataclass(frozen=True)
class Streaming:
    """A chunk, as it arrives."""

    step: int
    chunk: Chunk
    type: Literal["streaming"] = "streaming"


@dataclass(frozen=True)
class Running:
    """The end of a running command's output so far."""

    tail: str
    type: Literal["running"] = "running"


@dataclass(frozen=True)
class Preparing:
    """A line of progress from an image's build or from set-up."""

    line: str
    type: Literal["preparing"] = "preparing"


@dataclass(frozen=True)
class Waiting:
    """The countdown to a retry."""

    seconds: int
    type: Literal["waiting"] = "waiting"


Live = Streaming | Running | Preparing | Waiting  # shown to subscribers, but not logged


@dataclass(frozen=True)
class Tokens:
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class Divergence:
    step: int
    what: str


@dataclass(frozen=True)
class Result:
    """What one invocation came to."""

    session: str
    status: Status
    text: str = ""
    steps: int = 0
    error: str | None = None
    usage: Tokens = field(default_factory=Tokens)
    cost_usd: float | None = None
    changed_files: tuple[str, ...] = ()
    denials: tuple[Denial, ...] = ()
    branch: str | None = None
    commit: str | None = None
    check: int | None = None  # its last exit code
    replayed: bool = False
    divergence: Divergence | None = None

    def as_json(self) -> dict[str, Any]:
        """Without the fields that don't apply."""
        fields = asdict(self)
        if not fields.pop("replayed"):
            del fields["divergence"]
        return {
            name: value
            for name, value in fields.items()
            if value is not None or name not in ("branch", "commit", "check")
        }
