"""The environment variables that a vendor's own SDK reads, besides its key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from agent_box.runner.util.errors import UsageError


@dataclass(frozen=True)
class VendorVariables:
    """The names of one vendor's variables. An empty name stands for none."""

    address: str = ""
    path: str = ""  # what the SDK adds to that address
    port: int | None = None  # if the address may be a bare host
    token: str = ""  # a second place for the key, from which it is sent as a bearer token
    headers: tuple[tuple[str, str], ...] = ()  # each header with its variable
    custom_headers: str = ""  # holds lines of `Name: value`

    def read_address(self, environ: Mapping[str, str]) -> str | None:
        """Returns the base URL that the environment gives, if any. It may be malformed."""
        url = environ.get(self.address, "").strip()
        if not url:
            return None
        try:
            if self.port and "://" not in url:
                parts = urlsplit(f"http://{url}")
                host = parts.netloc if parts.hostname else f"127.0.0.1{parts.netloc}"
                parts = parts._replace(netloc=host if parts.port else f"{host}:{self.port}")
            else:
                parts = urlsplit(url)
        except ValueError:
            return url
        if parts.hostname == "0.0.0.0":  # Ollama's server reads the same variable, as where to listen
            parts = parts._replace(netloc=parts.netloc.replace("0.0.0.0", "127.0.0.1"))
        return parts._replace(path=parts.path.rstrip("/").removesuffix(self.path) + self.path).geturl()

    def read_headers(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Returns the headers that the environment gives, by lower-case name. Raises `UsageError` for a bad one."""
        found = [(variable, name, environ.get(variable, "").strip()) for name, variable in self.headers]
        found += [(self.custom_headers, name, value) for name, value in self.custom_lines(environ)]
        for variable, name, value in found:
            if not re.fullmatch(r"(?!content-length$|transfer-encoding$)[a-z0-9_.-]+", name):
                raise UsageError(f"{variable} has a line that can't be sent as a header; write each as `Name: value`.")
            if not re.fullmatch(r"[ -~]*", value):
                raise UsageError(
                    f"{variable} holds a control or non-ASCII character, which cannot be sent; correct it."
                )
        return {name: value for _, name, value in found if value}

    def custom_lines(self, environ: Mapping[str, str]) -> list[tuple[str, str]]:
        """Returns each custom header's name and value, unchecked. A line without a colon has no name."""
        lines = (line.partition(":") for line in environ.get(self.custom_headers, "").split("\n") if line.strip())
        return [(name.strip().lower() if colon else "", value.strip()) for name, colon, value in lines]
