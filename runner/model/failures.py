"""Turns what a server says went wrong into a `ModelError`. The body decides before the status does."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from agent_box.runner.model import wordings
from agent_box.runner.model.key_command import fetched_keys
from agent_box.runner.model.types import FailureKind, ModelError
from agent_box.runner.model.values import as_count, as_dict, as_list, as_text, parse, well_formed

MAX_QUOTE = 600
MIN_WAIT = 0.5
_MESSAGE_FIELDS = ("error", "message", "detail", "msg", "base_resp", "status_msg")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Peer:
    """A server as messages name it, with the secrets that they must leave out."""

    address: str
    key_variable: str
    secrets: tuple[str, ...] = field(default=(), repr=False)
    address_source: str = "--base-url"  # the flag, key or variable to correct if the address is wrong

    def quote(self, words: str) -> str:
        """Returns someone else's words as one short, printable line without our secrets."""
        for secret in filter(None, (*self.secrets, *fetched_keys().values())):
            # A placeholder key such as "x" must not blank out parts of words.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            words = re.sub(pattern, "[hidden]", words)
        line = " ".join(well_formed(words).split())
        shown = "".join(filter(str.isprintable, line[:MAX_QUOTE]))
        return shown + "…" if len(line) > MAX_QUOTE else shown


class Rejection(ModelError):
    """The server found fault with the request itself. `words` is its complaint, in lower case."""

    def __init__(self, cause: str, fix: str, words: str) -> None:
        super().__init__(_sentence(cause, fix))
        self.cause = cause
        self.words = words


def unfinished(peer: Peer) -> ModelError:
    """Makes the error for a stream that ended before the reply did."""
    return ModelError(f"{peer.address} stopped before the reply was whole; try again.", "transient")


def gave_up(peer: Peer, reason: str) -> ModelError:
    """Makes the error for a reply that the server itself abandoned."""
    error = ModelError(f'{peer.address} gave up on the reply ("{peer.quote(reason)}"); try again.', "transient")
    error.advice = _advice(reason.lower(), peer.quote(reason))
    return error


def ran_past_window(peer: Peer) -> ModelError:
    """Makes the error for a reply that ended because the context window was full."""
    return ModelError(f"The reply from {peer.address} ran past the model's context window.", "overflow")


def proxy_login_failed(peer: Peer) -> ModelError:
    """Makes the error for a proxy that wants credentials, or other ones."""
    return ModelError(
        f"The proxy refused to connect to {peer.address} without a valid login (407); "
        f"check the user name and password in {proxy_variable(peer)}, written as http://USER:PASSWORD@HOST:PORT."
    )


def proxy_variable(peer: Peer) -> str:
    """Returns the name of the variable that gives, or would give, the proxy for a server."""
    own = f"{peer.address.partition(':')[0]}_proxy"
    return next(filter(os.environ.get, (own, own.upper(), "all_proxy", "ALL_PROXY")), own.upper())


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
        fix = f"change {peer.address_source} to the target"
        return ModelError(f"{peer.address} redirects to {target}, which is not followed; {fix}.")
    if status == 407:
        return proxy_login_failed(peer)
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
    said = f"{words} {_codes(value)}".lower()
    kind, fix = _classify(peer, status, said, headers.get("x-should-retry"))
    quoted = peer.quote(words)
    cause = f"{peer.address} {what}" + (f' ("{quoted}")' if quoted else "")
    about_request = (status in (400, 422) and not fix) or re.search(wordings.MENDABLE, said)
    if kind == "fatal" and about_request:
        return Rejection(cause, fix, f"{quoted} {_codes(value)} {as_text(_error(value).get('param'))}".lower())
    wait = retry_after(headers) or _wait_in_body(value, said)
    error = ModelError(_sentence(cause, fix), kind, wait, _window(value, said) if kind == "overflow" else None)
    error.bad_key = kind == "fatal" and _is_bad_key(status, said)
    if kind == "transient":
        error.rate_limited = status in (429, 529) or bool(re.search(wordings.BUSY, said))
        error.advice = _advice(said, quoted)
    return error


def _advice(said: str, quoted: str) -> str:
    if not re.search(wordings.BAD_CALL, said):
        return ""
    return (
        f'The server refused your last tool call, so nothing ran ("{quoted}"). '
        "Call only the tools that you were given, with arguments in valid JSON that fit the tool's schema."
    )


def _window(value: object, said: str) -> int | None:
    found = re.search(wordings.WINDOW, re.sub(r"(?<=\d),(?=\d{3}\b)", "", said))
    return as_count(_error(value).get("n_ctx")) or (int("".join(found.groups(""))) if found else None)


def _wait_in_body(value: object, said: str) -> float | None:
    """Returns the seconds in Gemini's `retryDelay`, or in words such as "try again in 1m2.5s"."""
    delays = [as_text(detail.get("retryDelay")) for detail in _details(value)]
    delays += re.findall(r"(?:retry|try again) (?:in|after) (\d[\d.hms]* ?[a-z]*)", said)
    parts = re.findall(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h)", next(filter(None, delays), "").replace("millis", "ms"))
    return max(MIN_WAIT, sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)) if parts else None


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


def _classify(peer: Peer, status: int, said: str, should_retry: str | None) -> tuple[FailureKind, str]:
    """Returns the kind of failure, and what the user can do about it."""
    if re.search(wordings.NO_CREDIT, said) or status == 402:
        return "fatal", "check the account's credit and limits"
    if _is_bad_key(status, said):
        return "fatal", f"check the key in {peer.key_variable}"
    if _is_overflow(status, said):
        return "overflow", "check that --context-window is no larger than the model's"
    if re.search(wordings.SERVER_FLAGS, said):
        return "fatal", "restart the server with that option"
    if re.search(f"{wordings.ALTERNATION}|{wordings.NO_SYSTEM_ROLE}", said):
        return "fatal", "give the server a chat template that supports tools, or use another model"
    if re.search(wordings.NO_VISION, said):
        return "fatal", "use a model that can see pictures"
    if re.search(f"{wordings.BUSY}|{wordings.BAD_CALL}", said) or should_retry == "true":
        return "transient", ""
    if should_retry != "false" and (status in (408, 409, 429) or status >= 500):
        return "transient", ""
    if status in (404, 405):
        return "fatal", f"check --model and {peer.address_source}, which usually ends in /v1"
    return "fatal", ""


def _is_bad_key(status: int, said: str) -> bool:
    return status == 401 or bool(re.search(wordings.BAD_KEY, said))


def _is_overflow(status: int, said: str) -> bool:
    """Says whether only a smaller request can succeed. Rate limits speak of too many tokens as well."""
    if re.search(wordings.OVERFLOW_CODES, said):
        return True
    if status == 413 and (sizes := re.search(r"limit (\d{1,12}), requested (\d{1,12})", said)):
        return int(sizes[2]) > int(sizes[1])  # Groq's: more than a whole minute allows, so no wait would do
    if status == 429 or re.search(wordings.BUSY, said):
        return False
    return status == 413 or bool(re.search(wordings.OVERFLOW, said))


def _sentence(cause: str, fix: str) -> str:
    return f"{cause}; {fix}." if fix else f"{cause}."


def _first_object(value: object) -> dict[str, Any]:
    """Returns a JSON object, also where a server has wrapped it in a list."""
    return as_dict(value[0] if isinstance(value, list) and value else value)


def _error(value: object) -> dict[str, object]:
    outer = _first_object(value)
    return as_dict(outer.get("error")) or outer


def _details(value: object) -> list[dict[str, Any]]:
    """Returns the entries in which Google's errors say which quota was hit, and how long to wait."""
    return [as_dict(detail) for detail in as_list(_error(value).get("details"))]


def _codes(value: object) -> str:
    error = _error(value)
    quotas = (as_dict(each).get("quotaId") for detail in _details(value) for each in as_list(detail.get("violations")))
    codes = (error.get("type"), error.get("code"), as_dict(error.get("details")).get("error_code"), *quotas)
    return " ".join(filter(None, map(as_text, codes)))


def _words(value: object, depth: int = 0) -> str:
    if not isinstance(value, dict | list) or depth > 6:
        return as_text(value)
    if isinstance(value, list):
        return "; ".join(filter(None, (_words(item, depth + 1) for item in value)))
    fields = as_dict(value)
    found = (_words(fields.get(name), depth + 1) for name in _MESSAGE_FIELDS)
    place = ".".join(map(str, as_list(fields.get("loc"))))  # the field that a validation error is about
    upstream = as_text(as_dict(fields.get("metadata")).get("raw"))  # OpenRouter's own message says little
    return ": ".join(filter(None, (place, next(filter(None, found), ""), upstream)))
