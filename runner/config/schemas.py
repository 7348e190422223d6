"""The keys of the user's own files."""

import re
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from agent_box.policies.schema import Amount, Count, Keys, Memory, PolicyFile, Text, Value, Variable, Version
from agent_box.policies.spelling import quoted
from agent_box.runner.config.user import UserConfig
from agent_box.runner.model.access import is_url
from agent_box.runner.model.config import ModelConfig, Override, Prices
from agent_box.runner.model.key_command import KeyCommand
from agent_box.runner.model.providers import COMPATIBLE_CHAT, PLACEHOLDER, PROVIDERS, Dialect, Provider
from agent_box.runner.model.vendor_variables import VendorVariables


def _built_in(name: str | None) -> Provider | None:
    return next((provider for provider in PROVIDERS if provider.name == name), None)


def _provider_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", text):
        raise ValueError(f"{quoted(text)} is not a provider's name; use a letter, then letters, digits, `-` and `_`.")
    return text


def _model_name(text: str) -> str:
    if not re.fullmatch(r"[^/\s]+/\S.*", text):
        raise ValueError(f"{quoted(text)} is not PROVIDER/NAME; write one such as ollama/qwen3.")
    return text


def _like(text: str) -> str:
    if not _built_in(text.lower()):
        raise ValueError(f"{quoted(text)} is not built in; choose from {', '.join(each.name for each in PROVIDERS)}.")
    return text.lower()


def _url(text: str) -> str:
    if not is_url(text):  # not quoted, since it may hold a password
        raise ValueError("this is not an http:// or https:// URL; write it like https://example.com/v1.")
    return text


def _header_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", text):
        raise ValueError(f"{quoted(text)} is not a header's name; use letters, digits and `-`.")
    if text.lower() in ("content-length", "transfer-encoding"):
        raise ValueError(f"{quoted(text)} is set for each request; remove it.")
    return text


def _template(text: str) -> str:
    if not re.fullmatch(r"[ -~]*", text):
        raise ValueError("this holds a line break or a non-ASCII character, so it cannot be sent; remove that.")
    if re.search(r"\$[{A-Za-z_]", re.sub(PLACEHOLDER, "", text)):
        raise ValueError("this has a `$` that starts no placeholder; write ${key} or ${VARIABLE}.")
    return text


def _object_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        raise ValueError(f"{quoted(text)} is not a name in Kubernetes; use lower-case letters, digits and `-`.")
    return text


ObjectName = Annotated[Value, AfterValidator(_object_name)]
Seconds = Annotated[float, Field(ge=1, le=10**8)]
Template = Annotated[Value, AfterValidator(_template)]
ModelName = Annotated[Text, AfterValidator(_model_name)]
Rate = Annotated[float, Field(ge=0, le=10**6)]


class ProviderKeys(Keys):
    """One entry under `providers` in the user's config."""

    like: Annotated[str, AfterValidator(_like)] | None = None
    dialect: Literal[Dialect, "vertex"] | None = None
    base_url: Annotated[str, AfterValidator(_url)] | None = None
    key_variable: Variable | None = None
    key_command: Text | None = None
    headers: dict[Annotated[str, AfterValidator(_header_name)], Template] = {}  # noqa: RUF012 (pydantic copies it)
    query: dict[Text, Template] = {}  # noqa: RUF012
    default_model: Text | None = None
    prices_from: Text | None = None

    def provider(self, name: str) -> Provider:
        """Makes the provider, starting from the built-in one that it is like or that has its name."""
        base = _built_in(self.like or name) or Provider(name, None, needs_key=False, chat=COMPATIBLE_CHAT)
        return replace(
            base,
            name=name,
            dialect="messages" if self.dialect == "vertex" else self.dialect or base.dialect,
            on_vertex=self.dialect == "vertex",
            base_url=self.base_url or base.base_url,
            default_model=self.default_model or base.default_model,
            needs_key=bool(self.key_variable) or (base.needs_key and not self.headers),
            named_key_variable=self.key_variable,
            key_command=KeyCommand(name, self.key_command) if self.key_command else None,
            variables=self._variables(name, base),
            headers=tuple(self.headers.items()),
            query=tuple(self.query.items()),
            seller=self.prices_from or base.seller,
        )

    def _variables(self, name: str, base: Provider) -> VendorVariables:
        """Returns the vendor's variables that apply. They go with its name or its key, and yield to `base_url`."""
        if name != base.name and self.key_variable not in base.secret_variables:
            return VendorVariables()
        return replace(base.variables, address="") if self.base_url else base.variables


class PriceKeys(Keys):
    """A model's `price`, in US dollars for a million tokens."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class OverrideKeys(Keys):
    """One entry under `model_overrides` in the user's config."""

    context_window: Count | None = None
    max_output_tokens: Count | None = None
    price: PriceKeys | None = None
    vision: bool = True

    def override(self) -> Override:
        """Converts the keys to an `Override`."""
        price = Prices(**self.price.model_dump()) if self.price else None
        return Override(self.context_window, self.max_output_tokens, price, self.vision)


class PodMetadataKeys(Keys):
    """What a pod template may add to a pod's metadata."""

    labels: dict[Text, Value] | None = None
    annotations: dict[Text, Value] | None = None


class PodSpecKeys(Keys):
    """What a pod template may say: where a pod runs and how its image is pulled, and nothing that unlocks it."""

    node_selector: dict[Text, Value] | None = Field(None, alias="nodeSelector")
    tolerations: list[dict[Text, JsonValue]] | None = None
    affinity: dict[Text, JsonValue] | None = None
    spread: list[dict[Text, JsonValue]] | None = Field(None, alias="topologySpreadConstraints")
    priority_class: Text | None = Field(None, alias="priorityClassName")
    scheduler: Text | None = Field(None, alias="schedulerName")
    service_account: Text | None = Field(None, alias="serviceAccountName")
    pull_secrets: list[dict[Literal["name"], Text]] | None = Field(None, alias="imagePullSecrets")


class PodTemplateKeys(Keys):
    """`kubernetes.pod_template`, in Kubernetes' own spelling."""

    metadata: PodMetadataKeys | None = None
    spec: PodSpecKeys | None = None


class KubernetesKeys(Keys):
    """The `kubernetes` section of the user's config."""

    context: Text | None = None
    namespace: ObjectName | None = None
    storage_class: ObjectName | None = None
    storage_size: Memory | None = None
    ephemeral_storage: Memory | None = None
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    request_share: Annotated[float, Field(gt=0, le=1)] | None = None
    start_timeout: Seconds | None = None
    deadline: Seconds | None = None
    accept_open_network: bool | None = None
    pod_template: PodTemplateKeys | None = None


class UserFile(PolicyFile):
    """The user's config file: a policy's keys, and those for models and the engine."""

    model: Text | None = None
    base_url: Text | None = None
    summary_model: ModelName | None = None
    providers: dict[Annotated[str, AfterValidator(_provider_name)], ProviderKeys] = {}  # noqa: RUF012
    model_overrides: dict[ModelName, OverrideKeys] = {}  # noqa: RUF012
    stall_timeout: Amount | None = None
    engine: Literal["docker", "kubernetes"] | None = None
    kubernetes: KubernetesKeys | None = None

    @field_validator("providers", "model_overrides")
    @classmethod
    def _distinct(cls, entries: dict[str, Any]) -> dict[str, Any]:
        folded = [name.lower() for name in entries]
        if twice := next((name for name in folded if folded.count(name) > 1), None):
            raise ValueError(f"{quoted(twice)} is there twice, in different letter case; keep one.")
        return {name.lower(): entry for name, entry in entries.items()}

    @model_validator(mode="after")
    def _known_providers(self) -> Self:
        for model in self.model_overrides:
            if (name := model.partition("/")[0]) not in self.providers and not _built_in(name):
                raise ValueError(f"model_overrides names the unknown provider {quoted(name)}; correct or define it.")
        return self

    def config(self) -> UserConfig:
        """Returns the keys that are not a policy's."""
        providers = tuple(keys.provider(name) for name, keys in self.providers.items())
        overrides = {name: keys.override() for name, keys in self.model_overrides.items()}
        models = ModelConfig(providers, overrides, self.stall_timeout)
        cluster = self.kubernetes.model_dump(exclude_none=True, by_alias=True) if self.kubernetes else {}
        return UserConfig(
            model=self.model,
            base_url=self.base_url,
            models=models,
            summary_model=self.summary_model,
            engine=self.engine or "docker",
            kubernetes=cluster,
        )


class SavedFile(Keys):
    """The file of rules that "always" answers added."""

    version: Version | None = None
    allow: list[str] = []  # noqa: RUF012 (pydantic copies it)
