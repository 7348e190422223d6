"""A client for the little that the Action needs of GitHub's API: requests, pages and rate limits."""

import itertools
import os
import ssl
import sys
import time
from collections.abc import Iterator
from typing import Any

import httpx
import truststore

from action.job import given
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit
from agent_box.runner.util.text import shorten

TRIES = 4
LONGEST_WAIT = 300  # seconds
_FIXES = {401: "check `github-token`", 403: "check the workflow's `permissions`", 404: "check the token's access"}


class GitHubError(Exception):
    """GitHub refused a request, or could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class GitHub:
    """The workflow's repository. Paths are relative to it, as in `pulls/7/files`."""

    def __init__(self) -> None:
        if not given("github-token"):
            raise UsageError("`post` needs `github-token`; leave that input out to use the job's token.")
        self._client = httpx.Client(
            base_url=f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/",
            headers={
                "Accept": "application/vnd.github+json",
                "Authorization": f"Bearer {given('github-token')}",
                "User-Agent": "agent-box",
                "X-GitHub-Api-Version": "2022-11-28",
            },
            follow_redirects=True,  # a renamed repository; httpx keeps the token from other origins
            timeout=60,
            verify=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # an Enterprise Server may have a private root
        )

    def close(self) -> None:
        """Closes the connections."""
        self._client.close()

    def get(self, path: str) -> Any:
        """Returns one object."""
        return _json(self._send("GET", path))

    def get_rendered(self, path: str) -> Any:
        """Returns an issue or a comment, with its text both as `body` and as `body_html`."""
        return _json(self._send("GET", path, headers={"Accept": "application/vnd.github.full+json"}))

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Creates something, and returns it."""
        return _json(self._send("POST", path, body))

    def each(self, path: str) -> Iterator[Any]:
        """Yields the items of a list, from all its pages."""
        address, home = f"{path}?per_page=100", self._client.base_url
        while True:
            response = self._send("GET", address)
            yield from _json(response)
            if "next" not in response.links:
                return
            address = response.links["next"]["url"]
            if not address.startswith(f"{home.scheme}://{home.netloc.decode()}/"):
                raise GitHubError(f"The next page of {path} is at another host, which must not get the token.")

    def query(self, text: str, **variables: object) -> Any:
        """Returns the data of a GraphQL query, which also gets the repository as `$owner` and `$name`."""
        owner, name = os.environ["GITHUB_REPOSITORY"].split("/")
        body = {"query": text, "variables": {"owner": owner, "name": name, **variables}}
        answer = self.post(os.environ["GITHUB_GRAPHQL_URL"], body)
        if answer.get("errors"):
            raise GitHubError(f"GitHub refused a query ({_reasons(answer)}); check the workflow's `permissions`.")
        return answer["data"]

    def _send(
        self, method: str, address: str, body: dict[str, Any] | None = None, headers: dict[str, str] | None = None
    ) -> httpx.Response:
        what = f"{method} {address.partition('?')[0]}"
        for attempt in itertools.count(1):
            try:
                response = self._client.request(method, address, json=body, headers=headers)
            except httpx.HTTPError as error:
                raise GitHubError(f"GitHub did not answer {what} ({error!r}); run the job again.") from None
            if response.is_success:
                break
            wait = seconds_to_wait(response, attempt, time.time())
            if wait is None or wait > LONGEST_WAIT or attempt == TRIES:
                raise _refusal(what, response, wait)
            emit(f"GitHub answered {what} with {response.status_code}; trying again in {wait:.0f} s.", sys.stdout)
            time.sleep(wait)
        return response


def seconds_to_wait(response: httpx.Response, attempt: int, now: float) -> float | None:
    """Returns how long GitHub's docs say to wait before sending a request again, or None if that is of no use."""
    headers = response.headers
    if response.is_server_error:  # a POST may have taken effect all the same
        return attempt if response.request.method == "GET" else None
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(int(headers["x-ratelimit-reset"]) - now, 0) + 1
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return 60 << (attempt - 1)
    return None


def _refusal(what: str, response: httpx.Response, wait: float | None) -> GitHubError:
    try:
        said = _reasons(response.json())
    except ValueError:
        said = response.reason_phrase
    status = response.status_code
    fix = _FIXES.get(status) if wait is None else f"run the job again in {wait // 60 + 1:.0f} min"
    return GitHubError(f"GitHub answered {what} with {status} ({said}){f'; {fix}' if fix else ''}.", status)


def _reasons(answer: dict[str, Any]) -> str:
    """Joins an error's message and its details, which are strings at some endpoints and objects at others."""
    parts = [answer, *answer.get("errors", [])]
    texts = [part.get("message") or part.get("code") if isinstance(part, dict) else part for part in parts]
    return shorten(": ".join(str(text) for text in texts if text), 500)


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise GitHubError(f"The answer from {response.url.host} is not JSON; check the runner's proxy.") from None
