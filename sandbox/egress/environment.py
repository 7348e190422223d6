"""The variables that lead programs to the proxy, and to the authorities that the host trusts."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from agent_box.sandbox.engine import HOME
from agent_box.sandbox.guest.proxy import CA_FILE, PORT

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")
_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8"
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_NODE_EXTRA = "NODE_EXTRA_CA_CERTS"
_OWN_BUNDLES = ("CARGO_HTTP_CAINFO", "CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY")  # for programs that read none of those
_JAVA_OPTIONS = {
    "JAVA_TOOL_OPTIONS": (
        f"-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={PORT} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={PORT} "
        f"-Duser.home={HOME}"
    ),
    # From 3.9 on, Maven reads those only when told to. Maven 4 renamed the property.
    "MAVEN_OPTS": "-Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true",
}
_MAX_BUNDLE_BYTES = 8 << 20
_CERTIFICATE = re.compile(r"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[A-Za-z0-9+/=\s]+-----END \1-----")


def variables(environ: Mapping[str, str], local_names: Iterable[str] = ()) -> dict[str, str]:
    """Returns the proxy and certificate variables for commands, given the host's.

    None of the host's values is passed on. `local_names` stand for the loopback, and so bypass the proxy.
    """
    env = dict.fromkeys(_PROXIES, f"http://127.0.0.1:{PORT}")
    direct = ",".join([_LOOPBACK, *local_names])
    env |= {"NO_PROXY": direct, "no_proxy": direct, "NODE_USE_ENV_PROXY": "1"}
    if _certificates(environ, _BUNDLES):
        env |= dict.fromkeys((*_BUNDLES, _NODE_EXTRA, *_OWN_BUNDLES), CA_FILE)
    elif _certificates(environ, (_NODE_EXTRA,)):  # an addition, which must not replace the other programs' roots
        env[_NODE_EXTRA] = CA_FILE
    return env


def with_java_options(env: Mapping[str, str], local_names: Sequence[str] = ()) -> dict[str, str]:
    """Returns `env` with the options that lead Java to the proxy and the home folder, whose variables it ignores."""
    options = dict(_JAVA_OPTIONS)
    if local_names:
        options["JAVA_TOOL_OPTIONS"] += (
            f" -Dhttp.nonProxyHosts={'|'.join(['localhost', '127.*', '[::1]', *local_names])}"
        )
    return {**env, **{name: f"{ours} {env.get(name, f'${name}')}" for name, ours in options.items()}}


def certificates(environ: Mapping[str, str]) -> str:
    """Returns the certificates in the bundles that the host names, without whatever else shares their files."""
    return _certificates(environ, (*_BUNDLES, _NODE_EXTRA))


def _certificates(environ: Mapping[str, str], names: tuple[str, ...]) -> str:
    found: list[str] = []
    for path in filter(os.path.isfile, dict.fromkeys(os.path.expanduser(environ.get(name, "")) for name in names)):
        with contextlib.suppress(OSError), open(path, encoding="ascii", errors="replace") as file:
            found += (f"{match[0]}\n" for match in _CERTIFICATE.finditer(file.read(_MAX_BUNDLE_BYTES)))
    return "".join(dict.fromkeys(found))
