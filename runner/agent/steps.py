"""Gets the next reply from the model, through retries, cut-off replies and compactions. Each request is a step."""

import asyncio
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from agent_box.runner.agent.attempt import Attempt
from agent_box.runner.agent.prompt import compaction
from agent_box.runner.agent.text_calls import TextCallJudge
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.history import BYTES_PER_TOKEN
from agent_box.runner.log.subagent_log import AgentLog, SubagentLog
from agent_box.runner.model.assemble import Reply
from agent_box.runner.model.key_command import fetched_keys
from agent_box.runner.model.text_calls import SERVER_FIX, find_text_calls
from agent_box.runner.model.types import AssistantMessage, Model, ModelError
from agent_box.runner.util import debug_log
from agent_box.runner.util.text import plural

MAX_RETRIES = 7
MAX_RETRY_AFTER = 600
MAX_REPAIRS = 12
_MAX_BACKOFF = 30
_MAX_BUSY_BACKOFF = 120
_MAX_ASKS_AGAIN = _MAX_OVERFLOWS = 3
_FULL = 0.8  # of the window; the rest is for the reply, and for the error in our count
_CHEAP = 0.9  # of the size at which prices rise
_UNESCAPED = 0.85  # of a request's bytes; JSON's escapes take the rest
_LEAST_WINDOW = 4096


@dataclass(frozen=True)
class _Flaw:
    """Why a whole reply can't be used."""

    kind: ev.Failure
    problem: str  # for the user
    fix: str  # for the user, once it has happened too often
    advice: str = ""  # for the model


_CUT_OFF = _Flaw(
    "cut_off",
    "The reply was cut off at the limit on output",
    "raise --max-output-tokens",
    "Your reply was cut off at the output limit, so it was discarded and none of its calls ran. Try again with "
    "less: think briefly, and write a large file in several calls.",
)
_EMPTY = _Flaw(
    "empty", "The reply was empty", "try another model", "Your reply was empty. Call a tool, or give your answer."
)
_CALL_AS_TEXT = _Flaw(
    "transient",
    "The model wrote a tool call as text",
    SERVER_FIX,
    "Your reply had a tool call as text, so it was discarded and nothing ran. If you meant to call the tool, call it "
    'properly. If you can\'t, reply with only {"name": TOOL, "arguments": {...}}, in valid JSON. If it was just an '
    "example, give your answer again, with a sentence after the example.",
)
_CUT_SUMMARY = _Flaw(
    "cut_off",
    "The summary that a compaction needs was cut off",
    "raise --max-output-tokens, or name a --summary-model",
)
_NO_SUMMARY = _Flaw("empty", "The summary that a compaction needs was empty", "try another model, or a --summary-model")


class Steps:
    """Asks one model for replies. It lasts as long as the choice of that model, and so does what it learns of it."""

    def __init__(
        self, log: AgentLog, model: Model, summariser: Model | None = None, retries: int | None = None
    ) -> None:
        self._log = log
        self._model = model
        self._summariser = summariser
        self._max_retries = MAX_RETRIES if retries is None else retries
        self._learnt_window = math.inf  # from an overflow
        self._warned_of_truncation = False
        self._text_calls = TextCallJudge(log)
        self.start_turn()

    def for_subagent(self, log: SubagentLog) -> "Steps":
        """Returns the steps of a subagent, which asks the same models and starts with what is known of them."""
        steps = Steps(log, self._model, self._summariser, self._max_retries)
        steps._learnt_window = self._learnt_window
        steps._warned_of_truncation = self._warned_of_truncation
        steps._text_calls = replace(self._text_calls, log=log, asked=False)
        return steps

    def start_turn(self) -> None:
        """Forgets the failures so far, which count only while they follow each other."""
        self._retries = 0
        self._asks_again = 0
        self._overflows = 0
        self._repairs = 0
        self._cut_summaries = 0
        self._text_calls.asked = False
        self._wait = 0.0
        self._must_compact = False

    async def compact(self, spent: Callable[[], ev.TurnFinished | None]) -> ev.TurnFinished:
        """Replaces the history by a summary now, unless `spent` says that a limit has been reached."""
        self.start_turn()
        self._must_compact = True
        try:
            while self._must_compact and self._summarises():
                if limit := spent():
                    return limit
                await self.next()
        except ModelError as error:
            return ev.TurnFinished("model_error", str(error))
        return ev.COMPLETED

    @property
    def window(self) -> int:
        """The model's window in tokens, or less if an overflow has shown it to be."""
        return int(min(self._model.info.context_window, self._learnt_window))

    async def next(self) -> AssistantMessage | None:
        """Takes one step, and returns its reply. None if there is none to act on. Raises `ModelError` to give up."""
        await self.wait_to_retry()
        history = self._log.history
        summarising = self._summarises()
        model = self._summariser if summarising and self._summariser else self._model
        self._give_notices(model, summarising)
        attempt = Attempt(self._log, model, "summary" if summarising else "reply", self.window)
        try:
            if summarising:
                summary_room = self._room(model.info.context_window if self._summariser else self.window)
                request = compaction.summary_request(history, summary_room, self._history_room(), self._cut_summaries)
            else:
                request = replace(history.request(), read_image=lambda image: self._log.store.get(image.digest))
            reply = await attempt.run(request)
        except ModelError as error:
            self._recover(attempt, error)
            return None
        if reply.finish.reason == "refusal":
            words = reply.finish.detail or reply.message.text or "it gave no reason"
            raise self._give_up(attempt, "refusal", f"The model refused: {words}")
        if summarising:
            self._take_summary(attempt, reply)
            return None
        return self._take_reply(attempt, reply)

    async def wait_to_retry(self) -> bool:
        """Counts down any wait that the last failure calls for, and says whether there was one."""
        waits = self._wait > 0
        while self._wait > 0:
            self._log.show(ev.Waiting(math.ceil(self._wait)))
            second = self._wait % 1 or 1
            self._wait -= second
            await asyncio.sleep(second)
        return waits

    def _summarises(self) -> bool:
        """Whether the next step is a summary."""
        history = self._log.history
        return (self._must_compact or history.tokens > self._full(self.window)) and history.can_shrink

    def _give_notices(self, model: Model, summarising: bool) -> None:
        for notice in model.info.notices:
            self._log.notify_once(notice)
        rise = self._model.info.price_rises_at
        if summarising and rise and rise * _CHEAP < min(self._log.history.tokens, self.window * _FULL):
            self._log.notify_once(
                f"Compacting early, since this model costs more past {rise:,} tokens. "
                "Give --context-window to use more of its window."
            )

    def _take_reply(self, attempt: Attempt, reply: Reply) -> AssistantMessage | None:
        if reply.finish.reason == "length":
            self._ask_again(attempt, _CUT_OFF)
            return None
        message = self._text_calls.usable(reply.message, attempt.number)
        if message is None or not (message.calls or message.text.strip()):
            self._ask_again(attempt, _EMPTY if message else _CALL_AS_TEXT)
            return None
        self._check_truncation(reply.usage.input_tokens)
        finish = reply.finish.reason if message is reply.message else "tool_calls"
        self._log.emit(ev.ModelReplied(attempt.step, message, finish, attempt.usage, attempt.chunks))
        if reply.finish.detail:
            self._log.emit(ev.Notice(f"The model stopped for a reason that we don't know: {reply.finish.detail}"))
        self.start_turn()
        return message

    def _take_summary(self, attempt: Attempt, reply: Reply) -> None:
        history = self._log.history
        summary = reply.message.text
        # A weak model may go on with the task, and not summarise it.
        if (found := find_text_calls(summary, history.request().tools)) and found.certainty == "meant":
            summary = found.words
        if reply.finish.reason == "length":
            if self._asks_again < _MAX_ASKS_AGAIN or not summary.strip():
                self._cut_summaries += 1
                return self._ask_again(attempt, _CUT_SUMMARY)
            summary += "\n[These notes were cut off here.]"
            self._log.emit(ev.Notice(f"{_CUT_SUMMARY.problem} again, so the agent goes on with only its start."))
        elif not summary.strip():
            return self._ask_again(attempt, _NO_SUMMARY)
        text = compaction.fresh_start(history, summary, self._history_room())
        self._log.emit(ev.Compacted(attempt.step, summary, text, attempt.usage, attempt.chunks))
        self._retries = 0
        self._asks_again = 0
        self._cut_summaries = 0
        self._must_compact = False
        return None

    def _ask_again(self, attempt: Attempt, flaw: _Flaw) -> None:
        self._asks_again += 1
        if self._asks_again > _MAX_ASKS_AGAIN:
            raise self._give_up(attempt, flaw.kind, f"{flaw.problem}, {self._asks_again} times in a row; {flaw.fix}.")
        self._log.emit(attempt.failed(f"{flaw.problem}.", flaw.kind, 0))
        if flaw.advice:
            tell(self._log, flaw.advice)

    def _recover(self, attempt: Attempt, error: ModelError) -> None:
        keys = fetched_keys()  # one may just have been renewed
        self._log.mask.add(keys)
        debug_log.hide(keys)
        if error.kind == "overflow":
            return self._shrink(attempt, error)
        if error.kind == "fatal":
            raise self._give_up(attempt, "fatal", str(error))
        if error.repaired and self._repairs < MAX_REPAIRS:
            self._repairs += 1
            return self._log.emit(attempt.failed(error, "transient", 0))
        if self._retries >= self._max_retries:
            raise self._give_up(attempt, "transient", f"{error} Gave up after {plural(self._retries + 1, 'attempt')}.")
        if (error.retry_after or 0) > MAX_RETRY_AFTER:
            raise self._give_up(attempt, "transient", f"{error} It asks for a wait of {error.retry_after:,.0f} s.")
        self._wait = max(_backoff(self._retries, error.rate_limited), error.retry_after or 0)
        self._retries += 1
        self._log.emit(attempt.failed(error, "transient", round(self._wait, 2)))
        if error.advice and attempt.purpose == "reply":
            tell(self._log, error.advice)
        return None

    def _shrink(self, attempt: Attempt, error: ModelError) -> None:
        history = self._log.history
        self._overflows += 1
        if self._overflows > _MAX_OVERFLOWS or not (history.can_shrink or error.repaired):
            fix = "shorten the task and instructions, give the true --context-window, or use a model with a larger one"
            raise self._give_up(attempt, "overflow", f"{error} Compacting can't make it fit; {fix}.")
        too_many = min(history.tokens, self.window)
        named = error.window if error.window and error.window < too_many * 2 else None
        self._learnt_window = min(self.window, named or max(too_many * 0.9, _LEAST_WINDOW))
        self._must_compact = history.can_shrink
        self._log.emit(attempt.failed(error, "overflow", 0))

    def _give_up(self, attempt: Attempt, kind: ev.Failure, message: str) -> ModelError:
        self._log.emit(attempt.failed(message, kind))
        return ModelError(message)

    def _full(self, window: int) -> int:
        reply = min(self._model.info.max_output_tokens or 0, window // 2)
        return int(min(window * _FULL, window - reply, (self._model.info.price_rises_at or math.inf) * _CHEAP))

    def _room(self, window: int) -> int:
        """Returns the bytes of text for a request. Each further overflow halves it, since our count must be far off."""
        room = self._full(window) * BYTES_PER_TOKEN / self._log.history.density * _UNESCAPED
        return int(room) >> max(self._overflows - 1, 0)

    def _history_room(self) -> int:
        return max(self._room(self.window) - self._log.history.header_bytes, 2000)

    def _check_truncation(self, counted: int) -> None:
        guessed = self._log.history.guessed_tokens
        if counted and counted < guessed / 2 and guessed - counted > 2000 and not self._warned_of_truncation:
            self._warned_of_truncation = True
            self._log.emit(
                ev.Notice(
                    f"The server counted {counted:,} tokens in a request of about {guessed:,}, so it may be silently "
                    "truncating the conversation. Enlarge its window (for Ollama, OLLAMA_CONTEXT_LENGTH), and give "
                    "the size as --context-window."
                )
            )


def _backoff(retries: int, busy: bool) -> float:
    """Returns the seconds before the next retry. Rate limits and overloads take minutes to pass."""
    rounds = min(retries, 10)
    seconds: float = min(3**rounds, _MAX_BUSY_BACKOFF) if busy else min(0.5 * 2**rounds, _MAX_BACKOFF)
    return seconds * random.uniform(0.75, 1)
