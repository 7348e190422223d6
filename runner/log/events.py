"""Everything that can happen in a session. The log holds these, and all else is derived from them.

The classes are public and their positional fields are released, so a new field is keyword-only and has a default.
"""

from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, Literal

from agent_box.policies.decision import Grant
from agent_box.runner.model.types import AssistantMessage, Chunk, Setting, ToolSpec, Usage
from agent_box.runner.model.types import Image as Image
from agent_box.runner.workspace.tree import Change

FORMAT = 2
ENDS_GRANTS = "ends_grants"  # among a run's settings: the answers for the session no longer hold
TITLE_CHARACTERS = 200

Status = Literal[
    "completed", "failed", "diverged", "blocked", "limit", "loop",
    "model_error", "sandbox_error", "conflict", "interrupted"
]  # fmt: skip
Purpose = Literal["reply", "summary"]
Failure = Literal["transient", "overflow", "fatal", "refusal", "cut_off", "empty", "interrupted"]
Chunks = list[Any]  # each a list: the chunk's kind, then its fields
Who = Literal["agent", "user", "setup", "task", "shell", "fork"]
WORKERS: tuple[Who, ...] = ("agent", "task", "shell", "fork")  # whose changes are meant for the user
Caller = Literal["check", "task", "user"]


@dataclass(frozen=True, kw_only=True)
class _OfAgent:
    """The base of events that can come from a subagent. In those, `step` is the step that started the subagent."""

    agent: str | None = None  # the subagent's id; None for the session's own agent


@dataclass(frozen=True, kw_only=True)
class _OfCall(_OfAgent):
    """The base of events that can be part of a tool call, or of a check's or task's command."""

    call_id: str | None = None  # unique within its step; None outside a call


@dataclass(frozen=True, kw_only=True)
class Details:
    """Facts about a result for the screen and for programs, so that none of them has to parse its text."""

    lines: int | None = None  # how many lines of a file were read
    output_bytes: int | None = None  # the size of a command's whole output
    output_lines: int | None = None  # and its lines, unless it is too long to count them
    limits_hit: tuple[str, ...] = ()  # each limit that a command ran into, in words
    left_behind: tuple[str, ...] = ()  # its new files that git ignores, with a count for a folder of many
    waited: bool = False  # whether it passed the time while a job ran
    denied: bool = False  # whether the policy or the user kept it from running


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
    _: KW_ONLY
    forks: str | None = None  # the session that this one is a fork of


@dataclass(frozen=True)
class RunStarted:
    """The settings that hold from here on: a new invocation's, or those after a switch."""

    repo: str
    mode: str
    layers: list[dict[str, Any]]  # of the policy
    settings: dict[str, Any]  # the rest
    type: Literal["run_started"] = "run_started"
    _: KW_ONLY
    format: int = FORMAT  # of the events that follow: a later release may go on with an earlier one's log
    switched: bool = False  # whether the invocation goes on, with its jobs and the user's answers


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
class HeadMoved(_OfCall):
    """The sandbox's git HEAD. Either part may be empty."""

    who: Who
    branch: str
    commit: str
    type: Literal["head_moved"] = "head_moved"
    _: KW_ONLY
    original: str = ""  # the user's own commit, if `commit` is a copy of it without hidden files


@dataclass(frozen=True)
class SideWorkSet:
    """The agent's work that only the sandbox's git holds, as the sandbox reports it."""

    branches: tuple[str, ...]  # those with commits that HEAD and the user's refs lack
    stashes: int
    type: Literal["side_work_set"] = "side_work_set"


@dataclass(frozen=True)
class IgnoreRulesSet:
    """Which files git ignores in the user's repo."""

    rules: str  # the digest of a JSON object: gitignore text by folder
    ignore_case: bool
    type: Literal["ignore_rules_set"] = "ignore_rules_set"


@dataclass(frozen=True)
class GuidanceAboveSet:
    """The instructions and skills in the folders between the workspace and the top of its git repo."""

    prefix: str = ""  # the workspace's path from the top, with a slash at its end
    files: tuple[Change, ...] = ()  # each as a new file, by its path from the top
    type: Literal["guidance_above_set"] = "guidance_above_set"


@dataclass(frozen=True)
class ForcedFilesSet(_OfCall):
    """The files that are delivered though git ignores them, since it tracks them or a path rule covers them."""

    paths: tuple[str, ...]
    type: Literal["forced_files_set"] = "forced_files_set"


@dataclass(frozen=True)
class SandboxStarted:
    """A container is ready, with the session's files in it."""

    image: str
    type: Literal["sandbox_started"] = "sandbox_started"


@dataclass(frozen=True)
class SetUpFinished:
    """The project's set-up has run, or was restored from its cache."""

    cached: bool
    seconds: float
    # The variables that it left in the shell's profile. Between a value's parts goes the value it would otherwise have.
    exports: dict[str, list[str]] = field(default_factory=dict, kw_only=True)
    type: Literal["set_up_finished"] = "set_up_finished"


@dataclass(frozen=True)
class TurnStarted:
    """Work begins on a message, a task file or a compaction."""

    title: str = ""  # the start of the prompt, for listings
    task: bool = False  # whether it is a task file's steps, and not one prompt
    type: Literal["turn_started"] = "turn_started"


@dataclass(frozen=True)
class MessageAdded(_OfAgent):
    """A user-role message: the user's words, the runner's, or the task that a subagent has from its parent."""

    text: str
    source: Literal["user", "context", "parent"]
    facts: dict[str, str] = field(default_factory=dict)  # those that it states
    type: Literal["message_added"] = "message_added"
    _: KW_ONLY
    images: tuple[Image, ...] = ()
    instructions_of: str | None = None  # the folder whose instructions it brings
    steered: bool = False  # whether the user sent it while the agent was at work


@dataclass(frozen=True)
class HeaderSet(_OfAgent):
    """The model, system prompt and tools of every request until the next such event."""

    provider: str
    model: str
    system: str
    tools: tuple[ToolSpec, ...]
    settings: dict[str, Setting]
    instructions: str = ""  # the repo's own, as `system` was offered them
    type: Literal["header_set"] = "header_set"


@dataclass(frozen=True)
class StepStarted(_OfAgent):
    """A request goes to the model."""

    step: int
    purpose: Purpose = "reply"
    model: str = ""
    window: int = 0  # the tokens that its results are sized for, which an overflow may have lowered
    type: Literal["step_started"] = "step_started"


@dataclass(frozen=True)
class ModelReplied(_OfAgent):
    """The model gave a whole reply, which joins the history."""

    step: int
    message: AssistantMessage
    finish: str
    usage: Usage
    chunks: Chunks
    type: Literal["model_replied"] = "model_replied"


@dataclass(frozen=True)
class StepFailed(_OfAgent):
    """A request failed, and leaves nothing in the history."""

    step: int
    error: str
    kind: Failure
    usage: Usage
    chunks: Chunks
    retry_in: float | None = None  # seconds; None if it is not tried again
    type: Literal["step_failed"] = "step_failed"
    _: KW_ONLY
    lessons: tuple[str, ...] = ()  # what the model's server has refused, and later requests to it do without


@dataclass(frozen=True)
class Compacted(_OfAgent):
    """The history was replaced by a summary."""

    step: int
    summary: str  # the model's
    text: str  # the one message that the history starts again with
    usage: Usage
    chunks: Chunks
    type: Literal["compacted"] = "compacted"


@dataclass(frozen=True)
class Denial:
    """A call, change or connection that was refused, as a result lists it."""

    tool: str
    target: str
    reason: str


@dataclass(frozen=True)
class Decided(_OfCall):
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
    _: KW_ONLY
    comment: str = ""  # the user's own words with a no, or why they could not be asked
    granted: Grant | None = None  # what a yes has allowed for the rest of the session
    for_set_up: bool = False  # whether set-up asked, which reports all its refusals at once

    @property
    def allowed(self) -> bool:
        """Whether it went ahead, by a rule or by a yes."""
        return self.verdict == "allow" or self.answer == "yes"


@dataclass(frozen=True)
class CallStarted(_OfAgent):
    """A tool call was allowed, and begins to run."""

    step: int
    call_id: str
    tool: str
    target: str
    type: Literal["call_started"] = "call_started"
    _: KW_ONLY
    label: str = ""  # for the screen, where the target does not say enough
    subagent: str | None = None  # the id of the one that it starts: the step's number, a dot, and the call's


@dataclass(frozen=True)
class CallFinished(_OfAgent):
    """A tool call's result: content for the model, and details for the screen."""

    step: int
    call_id: str
    text: str  # exactly what the model is told
    is_error: bool = False
    exit_code: int | None = None
    output: str | None = None  # the managed file, if there is one
    interrupted: bool = False  # whether it never ran to its end, so that a replay can't hold it to one
    type: Literal["call_finished"] = "call_finished"
    _: KW_ONLY
    images: tuple[Image, ...] = ()  # what the model is shown with the text
    details: Details = Details()
    room: int = 0  # the bytes that the text was cut to fit; 0 if that is not known


@dataclass(frozen=True)
class CommandStarted(_OfCall):
    """A check or a task's command begins. It is the caller's, not the model's."""

    who: Caller
    command: str
    env: dict[str, str]
    timeout: float
    output: str  # the managed file that takes its output, if that is long
    type: Literal["command_started"] = "command_started"
    _: KW_ONLY
    stdout: str | None = None  # the managed file that takes that stream by itself, if it is wanted apart


@dataclass(frozen=True)
class CommandFinished(_OfCall):
    """The result of a check or of a task's command."""

    who: Caller
    exit_code: int | None  # None if it was stopped
    text: str  # its output, bounded like a call's result
    type: Literal["command_finished"] = "command_finished"
    _: KW_ONLY
    details: Details = Details()


@dataclass(frozen=True)
class JobStarted(_OfCall):
    """A command was started in the background."""

    job: int
    type: Literal["job_started"] = "job_started"


@dataclass(frozen=True)
class JobFinished:
    """A job ended before its container did."""

    job: int
    exit_code: int | None  # None if it was killed
    type: Literal["job_finished"] = "job_finished"


@dataclass(frozen=True)
class PackagesAdded(_OfCall):
    """The session's image has these system packages from here on, whatever is undone."""

    packages: tuple[str, ...]
    type: Literal["packages_added"] = "packages_added"


@dataclass(frozen=True)
class ServiceStarted:
    """A service is ready."""

    name: str
    image: str | None  # None if it runs in the sandbox
    type: Literal["service_started"] = "service_started"


@dataclass(frozen=True)
class PortPublished:
    """A port of the sandbox can be reached on the runner's loopback, until the session is closed."""

    port: int
    host_port: int
    type: Literal["port_published"] = "port_published"


@dataclass(frozen=True)
class Visited:
    """The user opened a shell in the sandbox, or copied files out of it."""

    how: Literal["shell", "cp"]
    target: str  # the command, or the path
    type: Literal["visited"] = "visited"


@dataclass(frozen=True)
class ShellsClosed:
    """The user's last shell has ended, and all that they changed is in the checkpoints."""

    type: Literal["shells_closed"] = "shells_closed"


@dataclass(frozen=True)
class FilesChanged(_OfCall):
    """A checkpoint: how the sandbox's files differ from the last one."""

    step: int
    who: Who
    changes: tuple[Change, ...]
    shared: tuple[Change, ...] = ()  # for the user's edits: how the working tree had changed
    conflicts: tuple[str, ...] = ()  # and the files in which that left conflict markers
    moves: dict[str, str] = field(default_factory=dict, kw_only=True)  # old path by new, where the content changed too
    oversize: tuple[str, ...] = field(default=(), kw_only=True)  # changed too, but past the limits of a checkpoint
    type: Literal["files_changed"] = "files_changed"


@dataclass(frozen=True)
class Applied:
    """The agent's changes reached the working tree."""

    changes: tuple[Change, ...]  # the sandbox's changes that were delivered
    writes: tuple[Change, ...]  # what that did to the working tree, after merging
    type: Literal["applied"] = "applied"
    _: KW_ONLY
    call_id: str | None = None  # with --changes live, the call after which they landed


@dataclass(frozen=True)
class Branched:
    """The agent's changes were committed to a branch of the user's repo."""

    branch: str
    commit: str
    type: Literal["branched"] = "branched"


@dataclass(frozen=True)
class Undone:
    """The session went back to the end of a step."""

    to: int  # the step at whose end the session now stands
    changes: tuple[Change, ...]  # to the sandbox's files
    shared: tuple[Change, ...] = ()  # those that take back what was applied
    writes: tuple[Change, ...] = ()  # what that did to the working tree, after merging
    oversize: tuple[str, ...] = field(default=(), kw_only=True)  # files that go back to their last checkpoint
    type: Literal["undone"] = "undone"


@dataclass(frozen=True)
class Forked:
    """The events so far were copied from another session, and this one goes its own way from here."""

    origin: str
    step: int
    type: Literal["forked"] = "forked"


@dataclass(frozen=True)
class Notice(_OfCall):
    """Something that the user should know."""

    text: str
    type: Literal["notice"] = "notice"


@dataclass(frozen=True)
class TurnFinished:
    """How a turn ended. A runner that is killed logs none."""

    status: Status
    error: str | None = None
    type: Literal["turn_finished"] = "turn_finished"
    _: KW_ONLY
    data: str | None = None  # the JSON of the reply that fitted an output schema


COMPLETED = TurnFinished("completed")

Event = (
    SessionStarted
    | RunStarted
    | WorkspaceOpened
    | GitSet
    | HeadMoved
    | SideWorkSet
    | IgnoreRulesSet
    | GuidanceAboveSet
    | ForcedFilesSet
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
    | JobFinished
    | PackagesAdded
    | ServiceStarted
    | PortPublished
    | Visited
    | ShellsClosed
    | FilesChanged
    | Applied
    | Branched
    | Undone
    | Forked
    | Notice
    | TurnFinished
)


@dataclass(frozen=True)
class Streaming(_OfAgent):
    """A chunk of the model's reply, as it arrives."""

    step: int
    chunk: Chunk
    type: Literal["streaming"] = "streaming"


@dataclass(frozen=True)
class Running(_OfCall):
    """The end of a running command's output so far."""

    tail: str
    type: Literal["running"] = "running"


@dataclass(frozen=True)
class Preparing:
    """A line of progress from an image's build, a container's start or set-up."""

    line: str
    transient: bool = field(default=False, kw_only=True)  # worth showing only until the next, as a build's output is
    type: Literal["preparing"] = "preparing"


@dataclass(frozen=True)
class Waiting(_OfAgent):
    """The countdown to a retry."""

    seconds: int
    type: Literal["waiting"] = "waiting"


Live = Streaming | Running | Preparing | Waiting  # shown to subscribers, but not logged


def agent_of(event: Event | Live) -> str | None:
    """Returns the id of the subagent that an event comes from; None if it is the session's own."""
    return getattr(event, "agent", None)


@dataclass(frozen=True)
class Tokens:
    """Tokens used. The input includes the cached ones, and the output includes reasoning."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class Divergence:
    """The first difference between a replay and its recording."""

    step: int
    what: str


@dataclass(frozen=True)
class Candidate:
    """One of the sessions of `--best-of`. A result's own figures are one session's, so a race's cost adds up here."""

    session: str
    status: Status
    _: KW_ONLY
    error: str | None = None
    lines: int | None = None  # added and removed; None unless its check passed
    steps: int = 0
    usage: Tokens = field(default_factory=Tokens)
    cost_usd: float | None = None


@dataclass(frozen=True)
class Result:
    """The outcome of a session's turns since it was opened."""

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
    candidates: tuple[Candidate, ...] = field(default=(), kw_only=True)  # with --best-of, this session among them
    data: Any = field(default=None, kw_only=True)  # the value of the last turn's reply, if that fitted its schema
    has_data: bool = field(default=False, kw_only=True)  # since `null` can fit a schema too

    def as_json(self) -> dict[str, Any]:
        """Returns the object that `--output json` prints, without the fields that don't apply."""
        fields = asdict(self)
        if not fields.pop("replayed"):
            del fields["divergence"]
        if not fields.pop("has_data"):
            del fields["data"]
        if not self.candidates:
            del fields["candidates"]
        return {
            name: value
            for name, value in fields.items()
            if value is not None or name not in ("branch", "commit", "check")
        }
