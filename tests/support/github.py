"""A stand-in on loopback for the parts of GitHub's API that the Action uses.

It follows GitHub's docs for reviews, pull requests, issues, permissions, paging and rate limits. What they leave
open, such as the words of a refused line, follows answers that users have reported.
"""

import copy
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from markdown_it import MarkdownIt

REPOSITORY = "example/calc"
TOKEN = "token-4f2a9c1d"
NUMBER = 7
LABELLED = "2026-01-01T12:00:00Z"
BOT = {"user": {"login": "github-actions[bot]", "type": "Bot"}, "author_association": "NONE"}
# Each user's role, and the `permission` that stands for it.
ROLES = {
    "owner": ("admin", "admin"),
    "maintainer": ("maintain", "write"),
    "writer": ("write", "write"),
    "triager": ("triage", "read"),
    "app[bot]": ("", "none"),
}


class GitHubServer:
    """One repository, with one pull request or one issue. Tests set and read its fields."""

    def __init__(self):
        self.head, self.files, self.reviews, self.pulls = None, [], [], []
        self.issue, self.events, self.last_edit = None, [], {"lastEditedAt": None, "editor": None}
        self.refused_paths = set()  # where no line can be commented on, whatever the patch says
        self.mishaps = []  # (part of "METHOD path", status, body, headers): each answers one request
        self.requests = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.github = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.variables = {
            "GITHUB_API_URL": f"{self.url}/api/v3",
            "GITHUB_GRAPHQL_URL": f"{self.url}/api/graphql",
            "GITHUB_SERVER_URL": "https://git.example.com",
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": "99",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def propose(self, scratch, base):
        """Makes the repo's HEAD the pull request's head, and returns the event."""
        self.head = scratch.git("rev-parse", "HEAD").strip()
        self.files = []
        for name in scratch.git("diff", "--name-only", "-z", f"{base}...").split("\0")[:-1]:
            _, start, rest = scratch.git("diff", f"{base}...", "--", name).partition("@@")
            self.files.append({"filename": name} | ({"patch": start + rest.removesuffix("\n")} if start else {}))
        return {"pull_request": {"number": NUMBER, "base": {"sha": base}, "head": {"sha": self.head}}}

    def label(self, login, body="It should be 2."):
        """Has someone label a new issue, and returns the event."""
        label, user = {"name": "agent-box"}, {"login": login}
        text = {"title": 'N is "wrong"', "body": body}
        self.issue = {"number": NUMBER, "state": "open", "labels": [label], "updated_at": LABELLED, **text}
        self.events.append({"event": "labeled", "actor": user, "label": label, "created_at": LABELLED})
        return {"action": "labeled", "issue": copy.deepcopy(self.issue), "label": label, "sender": user}

    def answer(self, method, target, headers, body):
        """Returns a status, a body and headers."""
        address = urlsplit(target)
        request = f"{method} {re.sub(f'^/api/v3/(repos/{REPOSITORY}|repositories/1)/', '', address.path)}"
        self.requests.append(request)
        if not headers["User-Agent"] or headers["X-GitHub-Api-Version"] not in (None, "2022-11-28"):
            return 400, {"message": "Bad request"}, {}
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        if self.mishaps and self.mishaps[0][0] in request:
            return self.mishaps.pop(0)[1:]
        lists = {
            f"GET pulls/{NUMBER}/files": self.files,
            f"GET pulls/{NUMBER}/reviews": self.reviews,
            f"GET issues/{NUMBER}/events": self.events,
        }
        if request in lists:
            return self._page(lists[request], request.removeprefix("GET "), parse_qs(address.query))
        if request == f"GET pulls/{NUMBER}":
            return 200, {"head": {"sha": self.head}}, {}
        if request == f"GET issues/{NUMBER}":
            html = {"body_html": MarkdownIt().render(self.issue["body"] or "")} if ".full" in headers["Accept"] else {}
            return 200, self.issue | html, {}
        if request == f"POST pulls/{NUMBER}/reviews":
            return self._review(body)
        if request == "POST pulls":
            return self._pull(body)
        if request == "POST /api/graphql":
            assert body["variables"] == {"owner": "example", "name": "calc", "number": NUMBER}
            return 200, {"data": {"repository": {"issue": self.last_edit}}}, {}
        for login, (role, permission) in ROLES.items():
            if request == f"GET collaborators/{login.replace('[bot]', '%5Bbot%5D')}/permission":
                return 200, {"permission": permission, "role_name": role}, {}
        return 404, {"message": "Not Found"}, {}

    def _page(self, items, path, query):
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        last = max(-(-len(items) // size), 1)
        pages = ({"prev": page - 1} if page > 1 else {}) | ({"next": page + 1, "last": last} if page < last else {})
        start = f"{self.url}/api/v3/repositories/1/{path}?per_page={size}"  # by id, as GitHub's links are
        link = ", ".join(f'<{start}&page={number}>; rel="{name}"' for name, number in pages.items())
        return 200, items[(page - 1) * size : page * size], {"Link": link} if link else {}

    def _review(self, review):
        assert review["event"] == "COMMENT" and review["body"] and review["commit_id"] == self.head
        errors = []
        for comment in review["comments"]:
            assert (
                {"path", "body", "line"}
                <= comment.keys()
                <= {"path", "body", "line", "side", "start_line", "start_side"}
            )
            hunk_of = self._hunks(comment["path"])
            if comment["line"] not in hunk_of:
                errors.append("Pull request review thread line must be part of the diff")
            elif "start_line" in comment and (
                comment["start_line"] >= comment["line"]
                or hunk_of.get(comment["start_line"]) != hunk_of[comment["line"]]
            ):
                errors.append("Pull request review thread start line must be part of the same hunk as the line.")
        if any(len(each["body"]) > 65_536 for each in (review, *review["comments"])):
            errors.append("Body is too long (maximum is 65536 characters)")
        if errors:
            return 422, {"message": "Unprocessable Entity", "errors": errors, "status": "422"}, {}
        address = f"https://git.example.com/{REPOSITORY}/pull/{NUMBER}#pullrequestreview-{len(self.reviews) + 1}"
        self.reviews.append(review | BOT | {"html_url": address})
        return 200, self.reviews[-1], {}

    def _hunks(self, path):
        """Maps each line on the right of a file's patch to its hunk. It counts lines, unlike the Action."""
        patch = next((each.get("patch", "") for each in self.files if each["filename"] == path), "")
        hunk_of, hunk, number = {}, None, 0
        for line in [] if path in self.refused_paths else patch.split("\n"):
            if line.startswith("@@"):
                hunk = number = int(re.search(r"\+(\d+)", line)[1])
            elif line.startswith((" ", "+")):
                hunk_of[number] = hunk
                number += 1
        return hunk_of

    def _pull(self, pull):
        assert pull.keys() == {"title", "head", "base", "body"}
        if not 0 < len(pull["title"]) <= 256 or len(pull["body"]) > 65_536:
            return 422, {"message": "Validation Failed", "errors": [{"resource": "Issue", "code": "invalid"}]}, {}
        self.pulls.append(pull | {"html_url": f"https://git.example.com/{REPOSITORY}/pull/{len(self.pulls) + 8}"})
        return 201, self.pulls[-1], {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, body, headers = self.server.github.answer(
            self.command, self.path, self.headers, json.loads(sent or "{}")
        )
        data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass
