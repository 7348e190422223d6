"""Turns what a server says went wrong into a `ModelError`. The body decides before the status does."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from agent_box.runner.model.types import FailureKind, ModelError
from agent_box.runner.model.values import as_count, as_dict, as_list, as_text, parse, well_formed

MAX_QUOTE = 600
MIN_WAIT = 0.5

_QUOTA = r"insufficient_quota|enforced_spend_limit_reached|credit balance is too low|insufficient balance"
_BAD_KEY = r"authentication_error|(invalid|incorrect)[ _](x-)?api[ _-]key|api key not valid|pass a valid api key"
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|request_too_large|prompt (is )?too long|reduce the length"
    r"|maximum (context|prompt) length|input token count.{0,40}exceeds|context size has been exceeded"
    r"|exceeds the (available )?context (size|window)|exceed context limit"
)
_WINDOW = (
    r"> (\d{3,9}) maximum|(?:context|prompt) length is (\d{3,9})|context size \((\d{3,9}) tokens"
    r"|tokens allowed \(?(\d{3,9})|(\d{3,9}) maximum context length|context limit: \d+ \+ \d+ > (\d{3,9})"
)
_PASSING = r"tool_use_failed|overloaded_error|rate_limit_e"
_SERVER_FLAGS = r"--jinja|--enable-auto-tool-choice"


@dataclass(frozen=True)
class Peer:
    """A server as messages name it, with the secrets that they must leave out."""

    address: str
    key_variable: str
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def quote(self, words: str) -> str:
        """Returns someone else's words as one short, printable line without our secrets."""
        for secret in filter(None, self.secrets):
            # A placeholder key such as "x" must not blank out parts of words.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            words = re.sub(pattern, "[hidden]", words)
        line = " ".join(well_formed(words).split())
        shown = "".join(filter(str.isprintable, line[:MAX_QUOTE]))
        return shown + "…" if len(line) > MAX_QUOTE else shown


class Rejection(ModelError):
    """The server found fault with the request itself. `words` is its complaint, in lower case."""

    def __init__(self, message: str, words: str) -> None:
        super().__init__(message)
        self.words = words


def unfinished(peer: Peer) -> ModelError:
    """Makes the error for a stream that ended before the reply did."""
    return ModelError(f"{peer.address} stopped before the reply was whole; try again.", "transient")


def gave_up(peer: Peer, reason: str) -> ModelError:
    """Makes the error for a reply that the server itself abandoned."""
    return ModelError(f'{peer.address} gave up on the reply ("{peer.quote(reason)}"); try again.', "transient")


def parse_event(peer: Peer, data: str) -> dict[str, Any]:
    """Parses an event's data as a JSON object.

    Other data counts as empty, but a broken object is an error, since it may have held part of the reply.
    """
    value = parse(data)
    if value is None and data.lstrip().startswith("{"):
        raise ModelError(f"{peer.address} sent an event that is not valid JSON; try again.", "transient")
    return _first_object(value)


def from_response(peer: Peer, status: int, headers: Mapping[str, str], body: str) -> ModelError:
    """Makes the error for an HTTP answer that is not a stream. `headers` has lower-case names."""
    if 300 <= status < 400:
        target = peer.quote(headers.get("location", "").partition("?")[0]) or "another address"
        return ModelError(f"{peer.address} redirects to {target}, which is not followed; set --base-url to the target.")
    value = parse(body)
    words = _words(value) or re.sub(r"<[^<>]*>", " ", body)
    return _failure(peer, f"answered {status}", status, value, words, headers)


def from_event(peer: Peer, event: object) -> ModelError:
    """Makes the error for a failure that arrives under status 200."""
    error = _error(event)
    stated = (as_count(error.get(name)) for name in ("status_code", "status", "code"))
    guess = 400 if error.get("type") == "invalid_request_error" or error.get("code") == "invalid_prompt" else 500
    status = next((number for number in stated if 400 <= number < 600), guess)
    return _failure(peer, "reported an error", status, event, _words(event) or _codes(event), {})


def _failure(peer: Peer, what: str, status: int, value: object, words: str, headers: Mapping[str, str]) -> ModelError:
    kind, fix = _classify(peer, status, f"{words} {_codes(value)}", headers.get("x-should-retry"))
    message = _sentence(f"{peer.address} {what}", peer.quote(words), fix)
    if kind == "fatal" and ((status in (400, 422) and not fix) or (status == 404 and "Item with id" in words)):
        return Rejection(message, f"{peer.quote(words)} {_codes(value)} {as_text(_error(value).get('param'))}".lower())
    return ModelError(message, kind, retry_after(headers), _window(value, words) if kind == "overflow" else None)


def _window(value: object, words: str) -> int | None:
    found = re.search(_WINDOW, words.lower())
    return as_count(_error(value).get("n_ctx")) or (int("".join(found.groups(""))) if found else None)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that the server asks us to wait.

    Azure sends 0 ms beside 1 s, so a zero gives way and there is a floor.
    """
    millis = _number(headers.get("retry-after-ms", ""))
    seconds = _seconds(headers.get("retry-after", ""))
    if millis is None and seconds is None:
        return None
    return max(MIN_WAIT, millis / 1000 if millis else seconds or 0)


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text) else None


def _seconds(text: str) -> float | None:
    if (number := _number(text)) is not None or not text:
        return number

    try:
        return parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None


def _classify(peer: Peer, status: int, body: str, should_retry: str | None) -> tuple[FailureKind, str]:
    """Returns the kind of failure, and what the user can do about it."""
    body = body.lower()
    if re.search(_QUOTA, body) or status == 402:
        return "fatal", "check the account's credit and limits"
    if re.search(_BAD_KEY, body) or status == 401:
        return "fatal", f"check the key in {peer.key_variable}"
    if re.search(_OVERFLOW, body) or status == 413:
        return "overflow", "check that --context-window is no larger than the model's"
    if re.search(_SERVER_FLAGS, body):
        return "fatal", "restart the server with that option"
    if re.search(_PASSING, body) or should_retry == "true":
        return "transient", ""
    if should_retry != "false" and (status in (408, 409, 429) or status >= 500):
        return "transient", ""
    if status in (404, 405):
        return "fatal", "check --model and --base-url, which usually ends in /v1"
    return "fatal", ""


def _sentence(what: str, words: str, fix: str) -> str:
    return what + (f' ("{words}")' if words else "") + (f"; {fix}." if fix else ".")


def _first_object(value: object) -> dict[str, Any]:
    """Returns a JSON object, also where a server has wrapped it in a list."""
    return as_dict(value[0] if isinstance(value, list) and value else value)


def _error(value: object) -> dict[str, object]:
    outer = _first_object(value)
    return as_dict(outer.get("error")) or outer


def _codes(value: object) -> str:
    error = _error(value)
    codes = (error.get("type"), error.get("code"), as_dict(error.get("details")).get("error_code"))
    return " ".join(filter(None, map(as_text, codes)))


def _words(value: object, depth: int = 0) -> str:
    if isinstance(value, str) or depth > 6:
        return as_text(value)
    if isinstance(value, list):
        return "; ".join(filter(None, (_words(item, depth + 1) for item in value)))
    fields = as_dict(value)
    found = (_words(fields.get(name), depth + 1) for name in ("error", "message", "detail", "msg"))
    place = ".".join(map(str, as_list(fields.get("loc"))))  # the field that a validation error is about
    upstream = as_text(as_dict(fields.get("metadata")).get("raw"))  # OpenRouter's own message says little
    return ": ".join(filter(None, (place, next(filter(None, found), ""), upstream)))
