"""Failures of the sandbox itself, which must never pass as a command's output."""


class SandboxError(Exception):
    """The sandbox can't be used: exit 7. The message is a sentence that names the cause and the fix."""


class SandboxDied(SandboxError):
    """The container stopped, or its guest broke the protocol. A new container may do better."""


class MissingPrograms(SandboxError):
    """The image lacks something that the guest or the tools need."""


class GuestError(Exception):
    """The guest is well but could not do what was asked, such as read a missing file."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code  # an errno name such as ENOENT, where there is one
