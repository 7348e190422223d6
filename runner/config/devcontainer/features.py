"""Serves a devcontainer's `features` with images and system packages. No feature's own script is fetched or run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from agent_box.runner.util.text import name_list

Options = Mapping[str, str]  # by name, in lower case


@dataclass(frozen=True, kw_only=True)
class Language:
    """What stands in for one language's feature."""

    words: str  # a pattern for the words in an image's name that say it has the language
    programs: tuple[str, ...]
    image: str  # `{family}` is the registry and folder of a devcontainers/base image
    default: str = "latest"
    digits: int = 3  # how many numbers the image's tags have
    debian: tuple[str, ...] = ()
    alpine: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # moves what it installs into the home folder
    installer: str = ""  # the command that adds one of the `helpers`
    helpers: tuple[str, ...] = ()  # programs that come with the feature, and that set-up adds if a command names them
    managers: tuple[str, ...] = ()  # those that come with it, and otherwise only with a devcontainers image


# Of those with a version, the first gives the image: the system's packages serve the later ones better.
LANGUAGES = {
    "dotnet": Language(words="dotnet", programs=("dotnet",), image="{family}/dotnet", digits=2),
    "java": Language(
        words="java|jdk|openjdk|temurin|maven|gradle|amazoncorretto",
        programs=("java", "javac", "mvn", "mvnw", "gradlew"),
        image="eclipse-temurin",
        digits=1,
        debian=("default-jdk-headless",),
        alpine=("openjdk17-jdk",),
        managers=("sdk",),
    ),
    "rust": Language(
        words="rust",
        programs=("cargo", "rustc"),
        image="rust",
        debian=("cargo", "gcc", "libc6-dev"),
        alpine=("cargo",),
        env={"CARGO_HOME": "$HOME/.cargo", "PATH": "$HOME/.cargo/bin"},
    ),
    "go": Language(
        words="go|golang",
        programs=("go",),
        image="golang",
        debian=("golang-go",),
        alpine=("go",),
        env={"GOPATH": "$HOME/go", "PATH": "$HOME/go/bin"},
    ),
    "ruby": Language(
        words="ruby|jekyll",
        programs=("ruby", "gem", "bundle"),
        image="ruby",
        debian=("ruby-full", "ruby-bundler", "build-essential"),
        alpine=("ruby-dev", "ruby-bundler", "build-base"),
        env={"GEM_HOME": "$HOME/.gem", "PATH": "$HOME/.gem/bin"},
        managers=("rvm", "rbenv"),
    ),
    "php": Language(
        words="php|composer",
        programs=("php", "composer"),
        image="{family}/php",  # the official one has no Composer, and refuses Debian's
        digits=2,
        debian=("php-cli", "php-curl", "php-mbstring", "php-xml", "composer", "unzip"),
        alpine=("composer",),
    ),
    "python": Language(
        words="python|pypy|anaconda|miniconda|miniforge",
        programs=("python", "pip", "pip3"),
        image="python",
        default="os-provided",
        debian=("python3", "python3-pip", "python3-venv", "python-is-python3"),
        alpine=("python3", "py3-pip"),
        env={"PIP_BREAK_SYSTEM_PACKAGES": "1"},  # without root, pip then installs in ~/.local
        installer="python3 -m pip install --user",
        helpers=("pipx", "pipenv", "virtualenv"),
    ),
    "node": Language(
        words="node|nodejs",
        programs=("node", "npm", "npx", "yarn", "pnpm"),
        image="node",
        default="lts",
        debian=("nodejs", "npm"),
        alpine=("nodejs", "npm"),
        installer="npm install --global --prefix ~/.local --no-audit --no-fund",
        helpers=("pnpm", "yarn"),
        managers=("nvm",),
    ),
}
_TOOLS = {  # each with its packages, on Debian and on Alpine
    "git": ((), ()),
    "common-utils": (("ca-certificates", "curl", "jq", "less", "procps", "unzip", "wget"),) * 2,
    "git-lfs": (("git-lfs",), ("git-lfs",)),
    "github-cli": (("gh",), ("github-cli",)),
}
_OTHER_NAMES = {
    "golang": "go",
    "common": "common-utils",
    "github": "github-cli",
    "gh-cli": "github-cli",
    "apt-get-packages": "apt-packages",
}
_PROGRAMS = {
    "anaconda": "conda",
    "azure-cli": "az",
    "github-cli": "gh",
    "kubectl-helm-minikube": "kubectl",
    "miniforge": "conda",
    "powershell": "pwsh",
}
_ANY_VERSION = ("os-provided", "system")
_PLAIN_BASE = (
    r"(?:(?P<family>.+/devcontainers)/base|(?:docker\.io/)?(?:library/)?(?:ubuntu|debian|buildpack-deps))"
    r"(?::[\w.-]+)?(?:@sha256:\w+)?"
)
_OTHER_PACKAGES = "fedora|centos|rockylinux|almalinux|amazonlinux|oraclelinux|ubi[0-9]*|archlinux|opensuse|nixos"
_WITHOUT_GH = r"buster|bullseye|bionic|focal|(18|20)\.04|debian[:-]1[01]"
_USED_OPTIONS = ("version", "installmaven", "toolstoinstall")


@dataclass
class Served:
    """What the sandbox gets for a set of features, and what it does not."""

    image: str | None = None  # in place of the devcontainer's
    packages: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)  # folders for the front of PATH
    setup: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)  # the features that are not served
    absent: dict[str, str] = field(default_factory=dict)  # each program that the sandbox won't have, with its feature


def feature_name(reference: str) -> str:
    """Returns a feature's name, without its registry and its own version. A feature in the repo keeps its path."""
    if reference.startswith("."):
        return reference
    name = re.split(r"[:@]", reference.strip().lower().rpartition("/")[2])[0]
    return _OTHER_NAMES.get(name, name)


def serve(features: Mapping[str, Options], base: str, commands: str, *, may_swap: bool, may_add: bool) -> Served:
    """Serves features on `base`, the name of the image that the sandbox is made from.

    `commands` is the text of what will run. `may_swap` and `may_add` allow another image, and packages.
    """
    served = Served()
    wanted = {
        name: features[name].get("version") or each.default for name, each in LANGUAGES.items() if name in features
    }
    if may_swap:
        _swap_image(served, wanted, base)
    base = (served.image or base).lower()
    for name, options in features.items():
        packages = _packages(name, options, base)
        if packages is None or (packages and (not may_add or _mentions(base, _OTHER_PACKAGES))):
            served.lacking.append(name)
            served.absent |= dict.fromkeys(_programs(name), name)
            continue
        served.packages += packages
        if name in LANGUAGES:
            _add_extras(served, name, options, base, commands)
            served.notes += _differences(name, wanted[name], options, base)
        elif _number(version := options.get("version", "")):
            served.notes.append(f"the feature {name} asks for version {version}, and gets that of the system.")
    if served.lacking:
        fix = "add what they install to sandbox.packages or sandbox.setup" if may_add else "put them in the image"
        served.notes.append(f"these features are not served: {name_list(served.lacking, 40)}; if needed, {fix}.")
    return served


def _swap_image(served: Served, wanted: Mapping[str, str], base: str) -> None:
    """Replaces an image that is only a distribution by a language's own, which has the version that is asked for."""
    plain = re.fullmatch(_PLAIN_BASE, base)
    if base and not plain:
        return
    family = plain and plain["family"]
    by_need = sorted(wanted, key=lambda name: (bool(LANGUAGES[name].debian), not _number(wanted[name])))
    for name in by_need:
        language = LANGUAGES[name]
        if wanted[name] in (*_ANY_VERSION, "none") or ("{family}" in language.image and not family):
            continue
        served.image = f"{language.image.format(family=family)}:{_tag(name, wanted[name])}"
        instead = f", in place of {base}" if base else ""
        served.notes.append(f"the feature {name} is served by the image {served.image}{instead}.")
        return


def _tag(name: str, version: str) -> str:
    """Returns the tag of a language's image that is nearest to a version."""
    numbers = _number(version.removeprefix("1.") if name == "java" else version)[: LANGUAGES[name].digits]
    if name == "dotnet" and len(numbers) == 1:
        numbers.append("0")
    return ".".join(numbers) or ("lts" if name == "node" and version != "latest" else "latest")


def _packages(name: str, options: Options, base: str) -> tuple[str, ...] | None:
    """Returns the packages that supply a feature on an image. None if there are none that would."""
    on_alpine = "alpine" in base
    if name == "apt-packages":
        return None if on_alpine else tuple(re.findall(r"[^\s,]+", options.get("packages", "")))
    if name == "common-utils" and "devcontainers/" in base:
        return ()
    if name in _TOOLS:
        return None if name == "github-cli" and re.search(_WITHOUT_GH, base) else _TOOLS[name][on_alpine]
    if not (language := LANGUAGES.get(name)):
        return None
    extra = ("maven",) if options.get("installmaven") == "true" and not _mentions(base, "maven|universal") else ()
    if options.get("version") == "none" or _has(base, language):
        return extra
    packages = language.alpine if on_alpine else language.debian
    return (*packages, "ca-certificates", *extra) if packages else None


def _add_extras(served: Served, name: str, options: Options, base: str, commands: str) -> None:
    """Adds a language's variables and the helpers that `commands` name, and notes the programs that it lacks."""
    language = LANGUAGES[name]
    served.env |= {key: value for key, value in language.env.items() if key != "PATH"}
    if folder := language.env.get("PATH"):
        served.path.append(folder)
    asked = re.findall(r"(?:^|,) *(\w[\w-]*)", options.get("toolstoinstall", "")) if language.installer else ()
    helpers = dict.fromkeys([*(each for each in language.helpers if _mentions(commands, each)), *asked])
    served.setup += [f"command -v {each} || {language.installer} {each}" for each in helpers]
    if not ("devcontainers/" in base and _has(base, language)):
        served.absent |= dict.fromkeys(language.managers, name)
    if options.get("installgradle") == "true" and not _mentions(base, "gradle|universal"):
        served.absent["gradle"] = name


def _differences(name: str, version: str, options: Options, base: str) -> list[str]:
    """Says where a language differs from what was asked for."""
    notes = []
    language = LANGUAGES[name]
    if version not in (*_ANY_VERSION, "none"):
        asked = f"the feature {name} asks for version {version}, and gets"
        fix = "set sandbox.image if that matters"
        tag = re.escape(".".join(_number(version)) or version)
        if not _has(base, language):
            notes.append(f"{asked} that of the system's packages, which may differ; {fix}.")
        elif version not in (language.default, "latest") and not re.search(rf"[:-]{tag}(?![0-9])", base):
            notes.append(f"{asked} that of {base}, which may differ; {fix}.")
    if unused := [key for key, value in options.items() if key not in _USED_OPTIONS and value != "false"]:
        notes.append(f"these options of the feature {name} are ignored: {name_list(unused, 20)}.")
    return notes


def _has(base: str, language: Language) -> bool:
    """Guesses from an image's name whether it has a language. The universal image has them all, but for Rust."""
    return _mentions(base, language.words) or ("devcontainers/universal" in base and language.words != "rust")


def _programs(name: str) -> tuple[str, ...]:
    if name in LANGUAGES:
        return LANGUAGES[name].programs
    if name.startswith("docker-"):
        return ("docker", "docker-compose")
    return (_PROGRAMS.get(name) or name.rpartition("/")[2].removesuffix("-cli"),)


def _mentions(text: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", text))


def _number(version: str) -> list[str]:
    """Returns the numbers that a version starts with, as in 17.0.2-tem."""
    found = re.match(r"v?([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})", version)
    return found[1].split(".") if found else []
