"""The keys of the user's own files."""

from agent_box.policies.schema import Keys, PolicyFile, Text, Version
from agent_box.runner.config.user import UserConfig


class UserFile(PolicyFile):
    model: Text | None = None
    base_url: Text | None = None

    def config(self) -> UserConfig:
        return UserConfig(self.model, self.base_url)


class SavedFile(Keys):
    version: Version | None = None
    allow: list[str] = []  # noqa: RUF012 (pydantic copies it)
