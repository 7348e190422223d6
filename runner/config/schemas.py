"""The keys of the user's own files."""

import re
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from agent_box.policies.schema import Amount, Count, Keys, Memory, PolicyFile, Text, Value, Variable, Version, described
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

    like: Annotated[str, AfterValidator(_like)] | None = described(
        "A built-in provider whose address, quirks and prices to start from; by default the one of the same name."
    )
    dialect: Literal[Dialect, "vertex"] | None = described(
        "The API; by default `chat`. `vertex` is Messages as Vertex AI serves it."
    )
    base_url: Annotated[str, AfterValidator(_url)] | None = described(
        "The address, ending in `/v1` or its like. --base-url overrides it."
    )
    key_variable: Variable | None = described(
        "The variable with the key, which is then required. By default, the provider's name in capitals and `_API_KEY`."
    )
    key_command: Text | None = described("A shell command on the host that prints the key, in place of any variable.")
    headers: dict[Annotated[str, AfterValidator(_header_name)], Template] = described(
        "Headers for each request. `${key}` is the key, and `${NAME}` a variable.", {}
    )
    query: dict[Text, Template] = described("Query fields for each request, filled in like `headers`.", {})
    default_model: Text | None = described(
        "The model to use when none is named and this provider's key is the first that is set."
    )
    prices_from: Text | None = described("A provider's id in genai-prices, such as `azure` or `together`.")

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

    input: Rate = Field(description="For input.")
    output: Rate = Field(description="For output.")
    cache_read: Rate | None = described("For input that is read from the cache; by default as `input`.")
    cache_write: Rate | None = described("For input that is written to the cache; by default as `input`.")


class OverrideKeys(Keys):
    """One entry under `model_overrides` in the user's config."""

    context_window: Count | None = described("The context window, in tokens.")
    max_output_tokens: Count | None = described("The longest reply, in tokens.")
    price: PriceKeys | None = described("US dollars for a million tokens.")
    vision: bool = described("If false, the model gets a note in place of each picture.", True)

    def override(self) -> Override:
        """Converts the keys to an `Override`."""
        price = Prices(**self.price.model_dump()) if self.price else None
        return Override(self.context_window, self.max_output_tokens, price, self.vision)


class PodMetadataKeys(Keys):
    """What a pod template may add to a pod's metadata."""

    labels: dict[Text, Value] | None = described("Labels to add.")
    annotations: dict[Text, Value] | None = described("Annotations to add.")


class PodSpecKeys(Keys):
    """What a pod template may say: where a pod runs and how its image is pulled, and nothing that unlocks it."""

    node_selector: dict[Text, Value] | None = described("Labels that the node must have.", alias="nodeSelector")
    tolerations: list[dict[Text, JsonValue]] | None = described("Taints that the pod accepts.")
    affinity: dict[Text, JsonValue] | None = described("Rules for choosing a node.")
    spread: list[dict[Text, JsonValue]] | None = described("How pods are spread.", alias="topologySpreadConstraints")
    priority_class: Text | None = described("The priority class.", alias="priorityClassName")
    scheduler: Text | None = described("The scheduler.", alias="schedulerName")
    service_account: Text | None = described("The service account.", alias="serviceAccountName")
    pull_secrets: list[dict[Literal["name"], Text]] | None = described(
        "Secrets for pulling images.", alias="imagePullSecrets"
    )


class PodTemplateKeys(Keys):
    """`kubernetes.pod_template`, in Kubernetes' own spelling."""

    metadata: PodMetadataKeys | None = described("Additions to each pod's metadata.")
    spec: PodSpecKeys | None = described("Additions to each pod's spec.")


class KubernetesKeys(Keys):
    """The `kubernetes` section of the user's config."""

    context: Text | None = described("The context in which pods run; by default kubectl's.")
    namespace: ObjectName | None = described("The namespace in which pods run; by default kubectl's.")
    storage_class: ObjectName | None = described(
        "Gives each session a volume claim. Without it, a session's volumes end with its pod."
    )
    storage_size: Memory | None = described("The size of that claim; by default `10g`.")
    ephemeral_storage: Memory | None = described(
        "The limit on a pod's local disk, which holds its volumes if there is no claim; by default the namespace's."
    )
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = described(
        "When to pull the image; by default as the cluster decides."
    )
    request_share: Annotated[float, Field(gt=0, le=1)] | None = described(
        "The part of `sandbox.memory` and `sandbox.cpus` that a pod requests; by default 0.25. The whole is its limit."
    )
    start_timeout: Seconds | None = described(
        "Seconds to wait for quota, a node, a webhook and the image; by default 120."
    )
    deadline: Seconds | None = described(
        "Seconds after which the cluster ends a pod; by default 86,400. A session that is still at work gets a new one."
    )
    accept_open_network: bool | None = described("Start without confirming that the pod has no network.")
    pod_template: PodTemplateKeys | None = described(
        "Where pods run, in Kubernetes' own spelling. It takes nothing that would unlock a pod."
    )


class UserFile(PolicyFile):
    """The user's config file: a policy's keys, and those for models and the engine."""

    model: Text | None = described("The model, as `PROVIDER/NAME`.")
    base_url: Text | None = described(
        "The address of the provider in `model`, for all of its models. Other providers don't use it."
    )
    summary_model: ModelName | None = described("The model that summarises a long history; by default the main one.")
    providers: dict[Annotated[str, AfterValidator(_provider_name)], ProviderKeys] = described(
        "Your own providers, such as a gateway, by name.", {}
    )
    model_overrides: dict[ModelName, OverrideKeys] = described("Facts about models, by `PROVIDER/NAME`.", {})
    stall_timeout: Amount | None = described(
        "Seconds of silence after which a model request is retried; by default 600."
    )
    engine: Literal["docker", "kubernetes"] | None = described("Where sandboxes run; by default `docker`.")
    kubernetes: KubernetesKeys | None = described("Settings for that engine.")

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
