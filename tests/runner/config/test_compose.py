import json
import random

import pytest

from agent_box import PolicyError
from agent_box.runner.config.compose.variables import fill
from agent_box.runner.config.devcontainer.reading import read_devcontainer
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.workspace.source import Source

POLICY = ".agent-box/policy.yaml"
COMPOSE = """\
x-common: &common
  restart: always
  environment: {TZ: UTC}
services:
  app: {build: ., depends_on: [cache]}
  cache:
    <<: *common
    image: redis:${REDIS:-7}
    command: redis-server --save ""
    depends_on: {db: {condition: service_healthy}}
    ports: ["127.0.0.1:6380:6379"]
  db:
    image: postgres:17
    environment: [POSTGRES_PASSWORD=007, FROM_HOST]
    env_file: .env
    volumes: ["rows:/var/lib/postgresql/data", "./init:/docker-entrypoint-initdb.d:ro"]
    healthcheck: {test: [CMD-SHELL, "pg_isready -U $$USER"]}
  debug: {image: adminer, profiles: [tools]}
"""
DB = {
    "image": "postgres:17",
    "env": {"POSTGRES_PASSWORD": "007"},
    "ready": "pg_isready -U $USER",
    "data": ["/var/lib/postgresql/data"],
}
CACHE = {"image": "redis:7", "command": ["redis-server", "--save", ""], "env": {"TZ": "UTC"}, "ready": 6379}


def compose(place, text):
    place.write({POLICY: "sandbox: {compose: compose.yaml}", ".env": "REDIS=1\n"})
    (place.repo / "compose.yaml").write_bytes(text.encode())


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_services_come_in_order_and_what_is_left_out_is_named(place, monkeypatch, saved):
    monkeypatch.setenv("REDIS", "2")
    compose(place, saved(COMPOSE))
    loaded = place.trust()
    assert list(loaded.policy.sandbox.services.items()) == [("db", DB), ("cache", CACHE)]
    notices = " ".join(loaded.notices)
    assert all(word in notices for word in ("FROM_HOST", "env_file", "/docker-entrypoint-initdb.d", "(app)"))
    assert place.load(recorded=loaded.layers).policy == loaded.policy


def test_trust_is_pinned_to_the_file_and_to_the_scripts_of_services_and_hooks(place):
    sandbox = {"compose": "compose.yaml", "services": {"web": {"command": "sh serve.sh"}}}
    named = {"compose.yaml": COMPOSE, "serve.sh": "", "lint.sh": ""}
    place.write({POLICY: json.dumps({"sandbox": sandbox, "hooks": {"after_edit": ['./lint.sh "$@"']}}), **named})
    for name, text in named.items():
        place.trust()
        place.write({name: text + "name: changed\n"})
        assert f"since {name} changed" in place.refusal()


def test_a_policys_own_service_takes_the_place_of_the_files(place):
    compose(place, COMPOSE)
    place.write({POLICY: "sandbox: {compose: compose.yaml, services: {db: {image: mine}}}"})
    assert place.trust().policy.sandbox.services == {"cache": CACHE, "db": {"image": "mine"}}
    assert list(place.trust().policy.sandbox.services) == ["db", "cache"]


def test_two_services_cannot_share_a_port(place):
    service = {"image": "postgres", "healthcheck": {"test": "true"}}
    compose(
        place, json.dumps({"services": {name: service | {"ports": [f"{n}:5432"]} for n, name in enumerate("ab", 1)}})
    )
    assert "a and b both listen on port 5432" in place.refusal()


def test_what_compose_allows_loads_and_what_is_not_followed_is_named(place):
    text = """services:
      app: {build: ., ports: !reset []}
      db: {image: a, container_name: pg, ports: ["${PORT}:${PORT}"]}
      far: {extends: {file: other.yaml, service: far}}
    """
    compose(place, text)
    place.write({"compose.override.yml": ""})
    loaded = place.trust()
    assert loaded.policy.sandbox.services == {"db": {"image": "a", "aliases": ["pg"]}}
    assert all(word in " ".join(loaded.notices) for word in ("compose.override.yml", "names no port", "`extends`"))


@pytest.mark.parametrize(
    ("service", "words"),
    [
        ("{image: '${TAG:?needed}'}", "image: it requires TAG"),
        ("{image: [a]}", "image: this takes text"),
        ("{image: 'Not An Image'}", "image: "),
        ("{image: a, environment: 3}", "environment: "),
        ("{image: a, ports: [99999]}", "not a port"),
        ("{image: a, command: 'say \"hi'}", "command: "),
        ("{image: a, healthcheck: {test: [curl]}}", "healthcheck: "),
        ("{image: a, depends_on: [db]}", "is a circle"),
        ("{image: a, depends_on: [gone]}", "no service `gone`"),
        ("{extends: db}", "extend each other"),
        ("[a]", "this is no service"),
    ],
)
def test_an_unusable_key_is_named_with_its_line(place, service, words):
    compose(place, f"services:\n  db: {service}\n")
    refusal = place.refusal()
    assert refusal.startswith("compose.yaml:2: services.db") and words in refusal


def test_any_shape_of_service_loads_or_is_refused_in_words(place):
    chance = random.Random(16)
    keys = ["command", "entrypoint", "environment", "ports", "volumes", "healthcheck", "depends_on", "extends", "user"]
    values = [None, 1, True, "a", "${", "a:/b", [], [None], [[1]], [{"target": [1]}], {"test": {"a": 1}}, {"a": None}]
    loaded = 0
    for _ in range(150):
        service = {key: chance.choice(values) for key in chance.sample(keys, 2)}
        compose(place, json.dumps({"services": {"a": {"image": "a"}, "db": {"image": "a", **service}}}))
        try:
            loaded += "db" in place.trust().policy.sandbox.services
        except PolicyError as error:
            assert str(error).startswith("compose.yaml:1: services.db")
    assert loaded


@pytest.mark.parametrize(
    ("text", "filled", "unread"),
    [("$$A $B ${C}", "$A  ", {"B", "C"}), ("${A:-${B-x}y}}", "xy}", set()), ("a${A:+b} 5$", "a 5$", set())],
)
def test_variables_take_their_defaults(text, filled, unread):
    seen = set()
    assert (fill(text, seen), seen) == (filled, unread)


def test_a_devcontainer_is_one_service_and_the_others_run_beside_it(place):
    keys = {"dockerComposeFile": ["../compose.yaml", "more.yaml"], "service": "app", "workspaceFolder": "/srv/shop"}
    more = "services:\n  app: {volumes: ['.:/srv/shop:cached'], command: sleep infinity, environment: {DB: db}}\n"
    place.write({"compose.yaml": COMPOSE, "Dockerfile": "FROM python:3\n", ".devcontainer/more.yaml": more})
    path = place.write({".devcontainer/devcontainer.json": json.dumps(keys)})
    layer = read_devcontainer(path, RepoFiles(Source.locate(place.repo))).layer
    assert (layer.sandbox["dockerfile"], layer.sandbox["env"]) == ("Dockerfile", {"DB": "db"})
    assert layer.sandbox["services"] == {"db": DB, "cache": CACHE} and "/srv/shop" in layer.sandbox["workspace_aliases"]
    assert {"compose.yaml", ".devcontainer/more.yaml", "Dockerfile"} < layer.pins.keys()
