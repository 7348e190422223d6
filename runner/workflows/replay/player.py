"""Takes the real policy, container and tools through a recording, and stops where they part from it."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from agent_box.runner.agent.calls import PlannedCall
from agent_box.runner.agent.subagents import report_of
from agent_box.runner.api.playback import Playback, RepeatedCall
from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.api.session import Session
from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import Group, Item, LoggedTurn
from agent_box.runner.model.types import ModelError, ModelInfo
from agent_box.runner.tools.bounds import MAX_RESULT_BYTES, MIN_RESULT_BYTES, ResultRoom
from agent_box.runner.tools.definition import Outcome
from agent_box.runner.workflows.replay import compare, recording
from agent_box.runner.workflows.replay.answers import RecordedAnswers
from agent_box.runner.workflows.replay.compare import Difference
from agent_box.runner.workflows.replay.inputs import fitted, visible
from agent_box.runner.workflows.replay.recording import CallEnd, Input, RecordedCall, RecordedRequest
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry


class _Diverged(Exception):
    """The replay differs from its recording."""

    def __init__(self, difference: Difference) -> None:
        self.difference = difference


class Player:
    """Replays recorded turns in a session."""

    def __init__(
        self,
        *,
        session: Session,
        store: Store,
        source: Source,
        turns: Sequence[LoggedTurn],
        settings_of: Callable[[LoggedTurn], ResolvedSettings],
        answers: RecordedAnswers,
        strict: bool,
        live_from: int | None,
    ) -> None:
        """`answers` is the session's approver, `store` holds the recording's files, and `source` its git history."""
        self._session = session
        self._store = store
        self._source = source
        self._turns = turns
        self._settings_of = settings_of
        self._answers = answers
        self._strict = strict
        self._live_from = live_from
        self._live = False
        self._steps_window = 0  # the tokens that the latest step's results were sized for, if that was recorded
        self._expected: dict[str, Entry | None] = {}  # each path that either side has changed, as recorded
        self._divergence: ev.Divergence | None = None

    async def play(self) -> ev.Result:
        """Plays turn after turn, until one diverges or fails, or a live model has taken over."""
        run = self._turns[0].run
        for turn in self._turns:
            if turn.run is not run:
                await self._session.switch_to(self._settings_of(turn), as_resume=turn.resumed)
                run = turn.run
            result = await self._session.play_back(turn.title, partial(self._play_turn, turn))
            if result.status != "completed" or self._live:
                break
        return self.result()

    def result(self) -> ev.Result:
        """Returns the session's result, with the divergence if there is one."""
        return replace(self._session.result(), replayed=True, divergence=self._divergence)

    async def _play_turn(self, turn: LoggedTurn, playback: Playback) -> ev.TurnFinished:
        items = recording.played_items(turn)
        live = next((place for place, item in enumerate(items) if item.step and item.step == self._live_from), None)
        # Outside any step, only the start commands ask for hosts.
        self._answers.expect(first for item in turn.items if isinstance(first := item.events[0], ev.Decided))
        try:
            await self._play_items(items[:live], playback)
        except _Diverged as diverged:
            difference = diverged.difference
            step = self._session.status().step
            self._divergence = ev.Divergence(step, self._session.mask(str(difference)))
            return ev.TurnFinished("diverged", f"Step {step} differs. {difference.summary}")
        except ModelError as error:
            return ev.TurnFinished("model_error", str(error))
        if live is None and not (self._live_from and turn is self._turns[-1]):
            playback.copy_data(turn.ending.data if turn.ending else None)
            return ev.COMPLETED
        self._live = True
        self._answers.forget()
        return await playback.go_live()

    async def _play_items(self, items: Sequence[Item], playback: Playback) -> None:
        for are_inputs, places in groupby(range(len(items)), lambda place: isinstance(items[place].events[0], Input)):
            if are_inputs:
                inputs = [event for place in places if isinstance(event := items[place].events[0], Input)]
                await self._copy_inputs(inputs, playback)
                continue
            for place in places:
                match first := items[place].events[0]:
                    case ev.CommandStarted():
                        await self._play_command(first, items[place], playback)
                    case ev.StepStarted():
                        await self._play_step(first, items[place], playback)
                        if _ends_the_loop(items, place):
                            await self._check_last_scan(items[place], playback)

    async def _copy_inputs(self, inputs: Sequence[Input], playback: Playback) -> None:
        self._compare_files(playback)  # as the calls so far have left them
        await playback.copy_inputs(
            [fitted(event, playback.policy, playback.files, self._store, self._source) for event in inputs]
        )

    async def _play_step(self, started: ev.StepStarted, step: Item, playback: Playback) -> None:
        self._steps_window = started.window
        # A background process may want a host while the model thinks, and in a replay it thinks for no time.
        meanwhile = [each for each in step.outside_calls.every(ev.Decided) if each.tool == "net"]
        reply = step.outcome
        room = ResultRoom(self._window(), len(reply.message.calls) if isinstance(reply, ev.ModelReplied) else 0)
        repeated: dict[RecordedCall, RepeatedCall] = {}
        async with contextlib.AsyncExitStack() as running:
            for move in recording.moves(step):
                if move.agent and move.agent not in self._session.history.subagents:
                    continue  # its call was interrupted, or is denied now
                match move:
                    case ev.FilesChanged():
                        await self._copy_inputs([move], playback)
                    case ev.HeaderSet() | ev.MessageAdded():
                        await playback.copy_inputs([move])
                    case RecordedRequest():
                        playback.answer_open_calls(move.agent)  # which only a forged recording leaves
                        await playback.copy_step(move.started, move.chunks, move.outcome)
                    case RecordedCall(result=ev.CallFinished(interrupted=False) as result):
                        move.events.events[:0] = meanwhile
                        meanwhile = []
                        self._answers.expect(move.events.every(ev.Decided))
                        planned = PlannedCall(
                            move.request, move.number, _room_of(result, room), move.agent, recorded=result
                        )
                        repeated[move] = await running.enter_async_context(playback.repeating(planned))
                    case CallEnd():
                        await self._end_call(move, repeated.pop(move.call, None), playback)
                        if not move.agent:
                            room.spend(move.result.text)
        if self._session.history.unanswered:  # the runner was killed, and never resumed
            playback.answer_open_calls()
        else:
            self._compare_files(playback)

    async def _end_call(self, end: CallEnd, repeated: RepeatedCall | None, playback: Playback) -> None:
        recorded = end.call.events
        if not repeated:  # it was interrupted, and can't be repeated to the same point
            await self._copy_effects(recorded, end.result.call_id, playback)
            playback.log_result(end.result)
            return
        self._answers.expect(recorded.every(ev.Decided))
        result = await repeated.finish(lambda subagent: report_of(subagent) or Outcome(end.result.text, is_error=True))
        # A live model must find exactly the history that the recorded one had.
        playback.log_result(end.result if self._live_from and not result.interrupted else result)
        real = Group([*repeated.seen.events, result])
        _raise_if(compare.decisions(recorded, real), end.agent)
        _raise_if(compare.results(recorded, real, strict=self._strict, reworded=playback.has_other_tools), end.agent)
        self._expect(recorded.changes, real.changes, playback)

    async def _play_command(self, started: ev.CommandStarted, recorded: Item, playback: Playback) -> None:
        if not recorded.one(ev.CommandFinished):
            await self._copy_effects(recorded, started.call_id, playback)
            return
        self._answers.expect(recorded.every(ev.Decided))
        real = await playback.repeat_command(started, ResultRoom(self._window(), calls=1).next())
        _raise_if(
            compare.decisions(recorded, real)
            or compare.commands(recorded, real, strict=self._strict, reworded=playback.has_other_tools)
        )
        self._expect(recorded.changes, real.changes, playback)
        self._compare_files(playback)

    async def _check_last_scan(self, step: Item, playback: Playback) -> None:
        """Compares what the scan at the end of the agent's work found."""
        recorded = step.outside_calls
        self._answers.expect(recorded.every(ev.Decided))
        real = await playback.checkpoint()
        self._expect(recorded.changes, real.changes, playback)
        self._compare_files(playback)

    async def _copy_effects(self, recorded: Group, call_id: str | None, playback: Playback) -> None:
        await playback.copy_effects(visible(recorded.changes, playback.policy), call_id)
        self._expect(recorded.changes, (), playback)

    def _expect(self, recorded: Sequence[Change], real: Iterable[Change], playback: Playback) -> None:
        """Notes what each changed path should hold. One that only the replay changed should be as it was."""
        for change in real:
            self._expected.setdefault(change.path, change.before)
        self._expected |= {change.path: change.after for change in visible(recorded, playback.policy)}

    def _compare_files(self, playback: Playback) -> None:
        changes = [Change(path, entry, playback.files.get(path)) for path, entry in sorted(self._expected.items())]
        self._expected = {}
        _raise_if(compare.files(self._store, [change for change in changes if change.before != change.after]))

    def _window(self) -> int:
        """Returns the window that the recording sized its results for."""
        header = self._session.history.header
        setting = header.settings.get("context_window") if header else None
        known = (self._steps_window, setting.value if setting else None)
        return next((size for size in known if isinstance(size, int) and size > 0), ModelInfo.context_window)


def _ends_the_loop(items: Sequence[Item], place: int) -> bool:
    """Whether the agent's work ended with this step: it was an answer, or more than messages lie before the next."""
    later = (items[each] for each in range(place + 1, len(items)))
    following = next((item for item in later if not isinstance(item.events[0], ev.MessageAdded)), None)
    return recording.is_answer(items[place]) or following is None or following.step is None


def _room_of(result: ev.CallFinished, otherwise: ResultRoom) -> int:
    """Returns the room that a recorded result had. Logs that don't say are from when calls ran one by one."""
    if result.room or result.agent:
        return min(max(result.room, MIN_RESULT_BYTES), MAX_RESULT_BYTES)
    return otherwise.next()


def _raise_if(difference: Difference | None, agent: str | None = None) -> None:
    if difference and agent:
        difference = replace(difference, summary=f"In subagent {agent}: {difference.summary}")
    if difference:
        raise _Diverged(difference)
