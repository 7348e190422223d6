"""Docker's own error, in a form that can be caught without importing the SDK."""

from agent_box.sandbox.errors import SandboxError


class Refusal(SandboxError):
    """The engine answered a request with an error."""

    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = " ".join(reason.split()).rstrip(".")
        super().__init__(f"Docker refused a request ({self.reason}); run `agent-box doctor` to check the set-up.")
