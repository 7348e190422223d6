"""Which untracked files look like secrets."""

import re

HEAD_BYTES = 4096

_NAME = re.compile(
    r"""
    \.env(\..*)? | \.envrc\.(local|private) | [._]netrc | \.pgpass | \.pypirc | \.git-credentials | \.htpasswd
    | \.?credentials(\.(json|ya?ml|toml|ini|xml|csv|txt))? | application_default_credentials\.json
    | client_secret.*\.json | service[-_]?account.*\.json
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | .*\.(p12|pfx|ppk|jks|keystore) | (master|private|server)\.key
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_SAMPLE = re.compile(r"[._-](examples?|samples?|templates?|tmpl|tpl|dist|defaults?|schema)(\.|$)", re.IGNORECASE)
# Only at the start of a line or as a JSON key file has it, so that code which mentions the header passes.
_KEY = re.compile(rb'(?:^(?:\xef\xbb\xbf)?|"private_key": ?")-----BEGIN [A-Z0-9 ]*PRIVATE KEY', re.MULTILINE)


def has_secret_name(name: str) -> bool:
    """Says whether a file's name marks it as a secret. Samples, such as `.env.example`, are not."""
    return bool(_NAME.fullmatch(name)) and not has_sample_name(name)


def has_sample_name(name: str) -> bool:
    """Says whether a file's name marks it as a sample, such as `.env.example`."""
    return bool(_SAMPLE.search(name))


def has_private_key(content: bytes) -> bool:
    """Says whether a private key starts within a file's first bytes."""
    return content.find(b"PRIVATE KEY", 0, HEAD_BYTES) >= 0 and bool(_KEY.search(content, 0, HEAD_BYTES))
