import json

import pytest

from agent_box.runner.model.failures import Peer, from_response, retry_after

PEER = Peer("http://example.com/v1", "MY_API_KEY", ("secret/key-123", "x"))


def failure(status, body, **headers):
    return from_response(PEER, status, headers, body if isinstance(body, str) else json.dumps(body))


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "the cause", "code": None}},
        {"error": "the cause", "code": 7},
        {"message": "the cause"},
        {"detail": "the cause"},
        {"detail": [{"msg": "the cause"}]},
        {"message": {"detail": [{"msg": "the cause"}]}},
        [{"error": {"message": "the cause"}}],
        {"error": {"metadata": {"raw": "the cause"}}},
        "<html><h1>the</h1>\r\n<p>cause\x07</p></html>",
    ],
)
def test_body_shapes(body):
    assert str(failure(400, body)) == 'http://example.com/v1 answered 400 ("the cause").'


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        *((status, {}, "transient") for status in (408, 409, 429, 500, 503, 529)),
        *((status, {}, "fatal") for status in (301, 400, 401, 402, 403, 404, 422)),
        (413, {}, "overflow"),
        (400, {"code": "context_length_exceeded"}, "overflow"),
        (400, {"message": "The input token count (9) exceeds the maximum"}, "overflow"),
        (500, {"message": "Context size has been exceeded"}, "overflow"),
        (500, {"message": "tools need --jinja"}, "fatal"),
        (429, {"type": "insufficient_quota"}, "fatal"),
        (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}, "fatal"),
        (400, {"code": "tool_use_failed", "message": "no", "failed_generation": "prompt too long"}, "transient"),
    ],
)
def test_kinds(status, error, kind):
    assert failure(status, {"error": error}).kind == kind


def test_the_server_may_say_whether_to_retry():
    assert failure(500, "", **{"x-should-retry": "false"}).kind == "fatal"
    assert failure(400, "", **{"x-should-retry": "true"}).kind == "transient"


def test_a_bad_key_names_its_variable_and_is_hidden():
    message = str(failure(400, '{"error": "Incorrect API key secret\\/key-123 or x in this box"}'))
    assert "key [hidden] or [hidden] in this box" in message and "MY_API_KEY" in message


def test_long_words_are_cut_after_the_key_is_hidden():
    for padding in range(585, 605):
        message = str(failure(500, "a" * padding + "secret/key-123" + "b" * 5000))
        assert "sec" not in message and len(message) < 700


@pytest.mark.parametrize(
    ("seconds", "millis", "expected"),
    [
        ("3", "", 3),
        ("3", "1500", 1.5),
        ("1", "0", 1),
        ("0", "", 0.5),
        ("Mon, 01 Jan 2001 00:00:00 GMT", "", 0.5),
        ("soon", "nan", None),
        ("", "", None),
    ],
)
def test_retry_after(seconds, millis, expected):
    assert retry_after({"retry-after": seconds, "retry-after-ms": millis}) == expected


def test_retry_after_as_a_date(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 20)
    assert retry_after({"retry-after": "Thu, 01 Jan 1970 00:01:00 GMT"}) == 40


@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("Input is too long for requested model.", None),
        ("litellm.ContextWindowExceededError: Max Input Tokens=8192, Got=9000", 8192),
        ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097. Given: 5000", 4097),
        ("The model is loaded with context length of only 4096 tokens, which is not enough.", 4096),
        ("Invalid request: Your request exceeded model token limit: 262144", 262144),
        ("invalid params, context window exceeds limit (2013)", None),
        ("Range of input length should be [1, 129024]", 129024),
        ("Prompt exceeds max length", None),
        ("Messages are too long.", None),
    ],
)
def test_the_wordings_of_an_overflow(words, window):
    error = failure(400, {"error": {"message": words}})
    assert (error.kind, error.window) == ("overflow", window)


@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (429, "Too many tokens, please wait before trying again.", "transient"),
        (400, "Your credit balance is too low to access the API.", "fatal"),
        (429, "Your team has used all available credits.", "fatal"),
    ],
)
def test_limits_and_spent_credit_are_no_overflow(status, words, kind):
    assert failure(status, {"error": {"message": words}}).kind == kind


def test_a_wait_is_read_from_the_body():
    assert failure(429, [{"error": {"message": "Quota", "details": [{"retryDelay": "37s"}]}}]).retry_after == 37
    assert failure(429, {"error": {"message": "Please try again in 1m2.5s."}}).retry_after == 62.5
