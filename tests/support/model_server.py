"""A model server on loopback that follows a script. It speaks Chat Completions, Messages and Responses.

    with ModelServer(bash("ls") + call("read", path="a.txt"), lambda seen: say(seen.results[0])) as server:
        ...  # point a client at server.url
    server.results               # the text of every tool result that it was sent, in order
    server.requests[0].tools     # see `Seen`
    assert not server.rejected   # why requests were refused, and what script functions raised

Besides `say`, `call` and `bash` there are `error(429, "slow down")`, `raw(b"data: ...")`, `dropped(say("half"))`,
`stalled(say("half"))` and `Answer(calls=(("bash", "{broken"),), finish="length")`.
Once the script is used up, every request gets `then`.
"""

import json
import threading
from collections import deque
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_dialects as dialects
from tests.support.model_dialects import content_of, fragments, require

OUTPUT_TOKENS = 5  # reported for every reply; input is reported as a token for four bytes


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple = ()  # each a tool's name and its arguments as JSON
    finish: str | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    pieces: tuple | None = None  # bytes to send in place of the above, one HTTP chunk each
    fault: str | None = None  # "drop" or "stall", in place of the ending

    def __add__(self, other):
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls)


def say(text):
    return Answer(text)


def call(tool, text="", **arguments):
    return Answer(text, ((tool, json.dumps(arguments)),))


def bash(command, **arguments):
    return call("bash", command=command, **arguments)


def raw(*pieces, status=200, headers=None):
    return Answer(pieces=pieces, status=status, headers=headers or {})


def error(status, message, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}}).encode()
    return raw(body, status=status, headers={"Content-Type": "application/json", **(headers or {})})


OVERFLOW = error(400, "This model's maximum context length is exceeded.", code="context_length_exceeded")


def after(action, answer):
    """A script's entry that does something while the runner waits for the model."""

    def act(_):
        action()
        return answer

    return act


def dropped(answer):
    """The connection closes before the reply's end."""
    return replace(answer, fault="drop")


def stalled(answer):
    """The reply's end never comes. `ModelServer.stalling` is set once the rest is sent."""
    return replace(answer, fault="stall")


def event(value):
    return b"data: " + (value if isinstance(value, str) else json.dumps(value)).encode() + b"\n\n"


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


@dataclass(frozen=True)
class Seen:
    """One request."""

    path: str
    headers: dict  # names in lower case
    raw: bytes
    port: int  # the client's, which tells connections apart

    @property
    def body(self):
        return json.loads(self.raw.decode())

    @property
    def dialect(self):
        paths = {"/v1/chat/completions": "chat", "/v1/messages": "messages", "/v1/responses": "responses"}
        return next((name for end, name in paths.items() if self.path.partition("?")[0].endswith(end)), None)

    @property
    def history(self):
        """The messages or items as they were sent."""
        return self.body["input" if self.dialect == "responses" else "messages"]

    @property
    def messages(self):
        """The history in chat's form, whatever the dialect, with the system prompt first."""
        convert = {"messages": dialects.messages_as_chat, "responses": dialects.responses_as_chat}.get(self.dialect)
        return convert(self.body) if convert else self.history

    @property
    def text(self):
        """The content of all messages."""
        return "\n".join(map(content_of, self.messages))

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self):
        return [content_of(message) for message in self.messages if message["role"] == "tool"]


def check_request(seen):
    """Raises for what a strict provider would refuse."""
    require(seen.dialect, f"nothing is served at {seen.path}")
    body, messages = seen.body, seen.messages
    if check := {"messages": dialects.check_messages, "responses": dialects.check_responses}.get(seen.dialect):
        check(body, seen.headers)
    json.dumps(body, ensure_ascii=False).encode()  # fails on half of a surrogate pair
    require(body.get("model") and body.get("stream") and messages, "model, stream or messages is missing")
    require(body.get("tools") != [], "tools is empty")
    owed = set()
    for number, message in enumerate(messages):
        if message["role"] == "tool":
            require(message["tool_call_id"] in owed, f"message {number} answers no open call")
            owed.remove(message["tool_call_id"])
            continue
        calls = message.get("tool_calls")
        require(not owed, f"message {number} comes before the results of {sorted(owed)}")
        require(calls != [] and (calls or content_of(message)), f"message {number} or its list of calls is empty")
        for entry in calls or ():
            require(0 < len(entry["id"]) <= 40 and entry["id"] not in owed, f"message {number} has a bad call id")
            require(isinstance(json.loads(entry["function"]["arguments"]), dict), "arguments are not an object")
            owed.add(entry["id"])
    require(not owed, f"the results of {sorted(owed)} are missing")


def _chat_stream(text, calls, finish, used, spent):
    values = [delta(role="assistant"), *(delta(content=part) for part in fragments(text))]
    for index, (call_id, name, arguments) in enumerate(calls):
        opening = {"index": index, "id": call_id, "type": "function", "function": {"name": name}}
        rest = ({"index": index, "function": {"arguments": part}} for part in fragments(arguments))
        values += [delta(tool_calls=[fragment]) for fragment in (opening, *rest)]
    usage = {"prompt_tokens": used, "completion_tokens": spent}
    return values, [delta(finish), {"choices": [], "usage": usage}, "[DONE]"]


def _render(answer, seen, number):
    streams = {"chat": _chat_stream, "messages": dialects.messages_stream, "responses": dialects.responses_stream}
    calls = [(f"call_{number}_{index}", *entry) for index, entry in enumerate(answer.calls)]
    finish = answer.finish or ("tool_calls" if calls else "stop")
    values, ending = streams[seen.dialect](answer.text, calls, finish, len(seen.raw) // 4, OUTPUT_TOKENS)
    return [event(value) for value in (values if answer.fault else values + ending)]


class ModelServer:
    """`tls` is a server-side `ssl.SSLContext`."""

    def __init__(self, *answers, then=None, tls=None):
        self.requests = []
        self.rejected = []
        self.stalling = threading.Event()
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._results = {}
        self.script(*answers, then=then)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.closed.set()
        self._http.shutdown()
        self._http.server_close()

    def script(self, *answers, then=None):
        """Replaces what is left of the script."""
        self._answers = deque(answers)
        self._then = then or say("Done.")

    @property
    def results(self):
        return list(self._results.values())

    def answer(self, seen):
        """The answer to a request, and the bytes of its body."""
        with self._lock:
            self.requests.append(seen)
            number = len(self.requests)
        try:
            answer = self._next(seen)
            answer = answer(seen) if callable(answer) else answer
        except Exception as problem:
            self.rejected.append(f"request {number}: {problem!r}")
            answer = error(400, repr(problem), type="invalid_request_error")
        return answer, _render(answer, seen, number) if answer.pieces is None else answer.pieces

    def _next(self, seen):
        check_request(seen)
        with self._lock:
            for message in seen.messages:
                if message["role"] == "tool":
                    # An earlier server in the same session may have used the id too.
                    self._results.setdefault((message["tool_call_id"], content_of(message)), content_of(message))
            return self._answers.popleft() if self._answers else self._then


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except OSError:
            self.close_connection = True  # clients under test hang up on purpose

    def log_message(self, *_):
        pass

    def do_POST(self):
        model = self.server.model
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.path, headers, self.rfile.read(int(headers["content-length"])), self.client_address[1])
        if len(seen.raw) < int(headers["content-length"]):  # the runner cancelled it half-way
            self.close_connection = True
            return
        answer, pieces = model.answer(seen)
        self.send_response(answer.status)
        defaults = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        for name, value in (defaults | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, pieces):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if answer.fault == "stall":
            model.stalling.set()
            model.closed.wait()
        if answer.fault:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
