"""Reads events of format 1 as today's. Files are never rewritten, and only this module reads meaning from wording."""

from dataclasses import replace

from agent_box.runner.log import events as ev

_SAID_NO = "the user said no: "
_NESTED = "There are instructions in "
_STAND_IN = "replay/recording"  # recorded as the model of a task that had no agent step


class Upgrade:
    """Fills in what format 1 left to the order of events and to their wording. It takes one log's events in turn."""

    def __init__(self) -> None:
        self._old = False
        self._unanswered: list[str] = []  # the ids of the last reply's calls
        self._command: str | None = None  # the id of the running check or task's command
        self._commands = 0

    def take(self, event: ev.Event, stated_format: object) -> ev.Event:
        """Returns the event in today's format. `stated_format` is its line's `format`, if that has one."""
        if isinstance(event, ev.SessionStarted | ev.RunStarted):
            self._old = stated_format in (None, 1)
        return self._upgraded(event) if self._old else event

    def _upgraded(self, event: ev.Event) -> ev.Event:
        # Calls ran one at a time, so whatever came before a result was part of that call.
        running = self._command or next(iter(self._unanswered), None)
        match event:
            case ev.SessionStarted():
                return replace(event, format=ev.FORMAT)
            case ev.RunStarted():
                return replace(event, settings=_usable(event.settings))
            case ev.ModelReplied():
                self._unanswered = [call.id for call in event.message.calls]
            case ev.CallFinished():
                del self._unanswered[:1]
            case ev.CommandStarted():
                self._commands += 1
                self._command = f"{event.who}{self._commands}"
                return replace(event, call_id=self._command)
            case ev.CommandFinished():
                self._command = None
                return replace(event, call_id=running)
            case ev.TurnStarted():
                self._command = None  # unlike a call, a command that was cut short never gets its result
            case ev.Decided():
                comment = event.reason.removeprefix(_SAID_NO) if event.reason.startswith(_SAID_NO) else ""
                return replace(event, call_id=running, comment=comment)
            case ev.FilesChanged(who="agent" | "task") | ev.HeadMoved(who="agent") | ev.JobStarted():
                return replace(event, call_id=running)
            case ev.MessageAdded():
                for name in event.facts:
                    if name.startswith(_NESTED):
                        return replace(event, facts={}, instructions_of=name.removeprefix(_NESTED))
        return event


def _usable(settings: dict[str, object]) -> dict[str, object]:
    """Returns recorded settings without the values that were accepted then and are refused now."""
    settings = dict(settings)
    for name, least in (("attempts", 1), ("max_retries", 0)):
        if isinstance(value := settings.get(name), int | float):
            settings[name] = int(value) if least <= value < 10**9 else None
    if isinstance(model := settings.get("model"), dict) and model.get("model") == _STAND_IN:
        settings["model"] = model | {"model": None}
    return settings
