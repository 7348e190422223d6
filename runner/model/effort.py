"""How hard a model is asked to reason: the default, and the nearest setting that the model takes."""

import re
from collections.abc import Iterator

from agent_box.runner.model.defaults import claude_version, gpt_version, thinking_style
from agent_box.runner.model.providers import Provider

LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_MIDDLE = LEVELS.index("medium")
_SUBJECT = r"effort|thinking.?level|reasoning(?![_.](content|details|summary))"
_CHOICES = r"(?:supported (?:values|levels|efforts)|valid (?:values|levels)|one of|should be|must be|expected)(.*)"
_CANNOT_BE_OFF = r"thinking\.type\.disabled|between_tools|cannot be (disabled|turned off)|only works in thinking mode"


def first_effort(provider: Provider, name: str, asked: str | None) -> tuple[str | None, tuple[str, ...]]:
    """Returns the effort for the first request, with a notice if it is not the one that was asked for."""
    if not asked:
        return _default(provider, name), ()
    if _level(asked) in _too_low(provider, name):
        return "low", (f"{name} does not take --reasoning {asked}, so it gets the nearest setting: low.",)
    return asked, ()


class Effort:
    """The effort that requests carry. A default that is refused is left out; the user's moves to the nearest."""

    def __init__(self, value: str | None, is_default: bool) -> None:
        self.value = value
        self._is_default = is_default
        self._refused: set[str] = set()

    def repairs(self, complaint: str) -> Iterator[str]:
        """Changes the effort if the complaint is about it, and says how."""
        level = _level(self.value or "")
        about_effort = re.search(_SUBJECT, complaint)
        if self._is_default and self.value and re.search(r"effort|'reasoning'", complaint):
            self.value = None
            yield "leaves the effort to the server"
        elif level in LEVELS and (choices := self._choices(level, complaint, bool(about_effort))):
            self._refused.add(level)
            place = LEVELS.index(level)
            nearest = min(map(LEVELS.index, choices), key=lambda each: (abs(each - place), abs(each - _MIDDLE)))
            self.value = LEVELS[nearest]
            yield f"has the nearest setting of --reasoning, {self.value}"

    def _choices(self, level: str, complaint: str, about_effort: bool) -> list[str]:
        """Returns the levels that are worth a try. None if the complaint is not about this one."""
        untried = [each for each in LEVELS if each != level and each not in self._refused]
        if level == "none" and re.search(_CANNOT_BE_OFF, complaint):
            return [each for each in untried if each != "minimal"]
        if not about_effort:
            return []
        listed = re.search(_CHOICES, complaint)
        if named := [each for each in LEVELS if listed and re.search(rf"\b{each}\b", listed[1])]:
            return [] if level in named else [each for each in named if each in untried]
        return untried if re.search(rf"""['"`]{level}['"`]|(value|effort)[:= ]+{level}\b""", complaint) else []


def _level(effort: str) -> str:
    return "none" if effort.lower() == "off" else effort.lower()


def _default(provider: Provider, name: str) -> str | None:
    """Turns reasoning on for the models that have it off unless asked, and work better with it."""
    if provider.seller == "mistral" and re.match(r"mistral-(medium-3[-.]5|small-2603|(medium|small)-latest)", name):
        return "high"
    # On OpenAI's own Chat Completions, some of these refuse an effort beside tools.
    can_ask = provider.dialect == "responses" or provider.chat.nested_reasoning
    if can_ask and (5, 1) <= (gpt_version(name) or (0, 0)) <= (5, 4) and not re.search("chat|pro", name):
        return "medium"
    return None


def _too_low(provider: Provider, name: str) -> tuple[str, ...]:
    """Returns the levels below `low` that a model is known to refuse."""
    if provider.dialect == "messages" and thinking_style(name) == "adaptive":
        late = (claude_version(name) or (0, 0)) >= (5, 5) and "haiku" not in name
        return LEVELS[:2] if late or re.search("fable|mythos", name) else LEVELS[1:2]
    version = gpt_version(name) or (0, 0)
    return LEVELS[:2] if version >= (6, 1) else LEVELS[1:2] if version >= (5, 1) else ()
