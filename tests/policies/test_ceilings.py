"""The organisation's lists and its lock, as pure decisions."""

import json

import pytest

from agent_box.policies import images
from agent_box.policies.documents import read_document, validate
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import combine, stack
from agent_box.policies.lint.ceilings import left_open, left_out
from agent_box.policies.reading import MISPLACED, layer_from_json, layer_of
from agent_box.policies.schema import OrganisationFile, PolicyFile

NOTES = {"notes": {"command": "notes-server"}}


def layer(kind, name, text=None, **keys):
    document = read_document((text or json.dumps(keys)).encode(), name)
    model = OrganisationFile if kind == "organisation" else PolicyFile
    return layer_of(document, validate(document, model, MISPLACED), kind)


def organisation(name="org.yaml", **keys):
    return layer("organisation", name, **keys)


def repo(**keys):
    return layer("project", "repo.yaml", **keys)


def verdicts(policy, kind, *targets):
    return " ".join(policy.explain(kind, target).verdict for target in targets)


def test_hosts_bound_every_rule_and_allow_nothing_themselves():
    layers = [organisation(hosts=["*.example.com", "example.org:8080"]), repo(allow=["net(a.example.com:*)"])]
    targets = "a.example.com", "b.example.com", "example.org:8080", "a.example.com:22", "example.org", "example.com"
    assert verdicts(combine(layers), "net", *targets) == "allow ask ask deny deny deny"
    denial = combine([*layers, repo(allow=["net(*:*)"])]).explain("net", "example.net")
    assert (denial.reason, denial.always) == ("it is not among the organisation's hosts (org.yaml:1)", ())
    assert not combine([*layers, repo(allow=["install(*)"])]).offers("install", "install")


def test_both_files_bind_and_what_one_extends_adds_up():
    first, second = organisation(hosts=["a.test", "b.test"]), organisation("two.yaml", hosts=["b.test", "c.test"])
    assert verdicts(combine([first, second]), "net", "a.test", "b.test", "c.test") == "deny ask deny"
    assert "two.yaml" in combine([first, second]).explain("net", "a.test").reason
    assert verdicts(combine([stack(first, second)]), "net", "a.test", "c.test", "d.test") == "ask ask deny"


def test_an_empty_list_allows_nothing_even_when_read_from_a_log():
    logged = json.loads(json.dumps(organisation(hosts=[], images=[], mcp_servers=[]).to_json()))
    policy = combine([layer_from_json(logged), repo(mcp=NOTES, allow=["net(*)", "mcp(notes)"])])
    assert verdicts(policy, "net", "example.com") == verdicts(policy, "mcp", "notes.add") == "deny"
    assert policy.ceilings.list_without_image("node")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hosts:\n#  - example.com\n", "org.yaml:1: hosts: this has no value"),
        ("mode: ask\nImages:\n", "org.yaml:2: Images: this has no value"),
        ("hosts: ['https://example.com']", "is a URL"),
        ("images: ['https://example.com/*']", "not an image's name"),
        ("images: [example.com/team/]", "not an image's name"),
        ("mcp_servers: ['https://example.com/mcp']", "not a server's name"),
        ("lock_allow: maybe", "lock_allow"),
        ("lock_allow:", "org.yaml:1: lock_allow: this has no value"),
    ],
)
def test_a_ceiling_that_is_unclear_is_a_mistake(text, cause):
    with pytest.raises(PolicyError, match=cause):
        organisation(text=text)


@pytest.mark.parametrize("key", ["hosts", "images", "mcp_servers", "lock_allow"])
def test_only_the_organisation_may_set_one(key):
    with pytest.raises(PolicyError, match=f"{key}: only an organisation's policy"):
        repo(**{key: ["*"]})


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("node", ["node:latest", "docker.io/library/node", "index.docker.io/node"], ["node:22", "x.io/node"]),
        ("node:*", ["node", "library/node:22", "node@sha256:ab"], ["node:5000/x", "nodejs", "x/node"]),
        ("node:22*", ["node:22-slim"], ["node:22@sha256:ab", "node"]),
        ("node@sha256:ab", ["node:22@sha256:ab"], ["node:22"]),
        ("python*", ["python:3"], ["pythonic/x"]),
        ("example.com/*", ["example.com/a/b:1", "EXAMPLE.com/a"], ["example.com.test/a", "example.com:1/a"]),
        ("*.example.com/*", ["r.example.com/a"], ["other.test/r.example.com/a"]),
        ("docker.io/*", ["node", "team/app"], ["localhost/node"]),
        ("[::1]:5000/*", ["[::1]:5000/a"], ["1:5000/a"]),
        ("*", ["node", "example.com/a@sha256:ab"], []),
    ],
)
def test_an_image_matches_however_it_is_spelt(pattern, inside, outside):
    assert [name for name in (*inside, *outside) if images.matches(name, pattern)] == inside


def test_a_repo_cannot_put_its_program_under_the_organisations_name():
    own = {name: {"command": "mine"} for name in ("notes", "team-a", "other")}
    layers = [organisation(mcp_servers=["notes", "team-*"], mcp=NOTES), repo(mcp=own, allow=["mcp(other)"])]
    policy = combine(layers)
    assert policy.mcp["notes"].command == ("notes-server",)
    assert [name for name in own if policy.offers(f"{name}__", "mcp")] == ["notes", "team-a"]
    replaced, dropped = left_out(layers, policy)
    assert "not that of repo.yaml" in replaced and "other is not among the organisation's mcp_servers" in dropped
    (warning,) = left_open(layers, policy)
    assert "the name team-*;" in warning
    assert combine([organisation(mcp=NOTES), repo(mcp=own)]).mcp["notes"].command == ("mine",)


@pytest.mark.parametrize("kind", ["organisation", "user", "saved", "project", "flags"])
def test_no_later_layer_adds_to_locked_rules(kind):
    later = layer(kind, "later", allow=["bash(*)", "bash"], deny=["bash(make clean)"], approve="effects")
    layers = [organisation(lock_allow=True, allow=["bash(make *)"]), later]
    policy = combine(layers)
    assert verdicts(policy, "bash", "make all", "make clean", "touch x") == "allow deny ask"
    assert policy.with_grant("effects") is None and policy.with_grant("edit")
    rules, approve = left_out(layers, policy)
    assert "lock_allow (org.yaml:1)" in rules and "bash(*) in later:1" in rules and "holds it at commands" in approve
    assert "max_mode" in next(left_open(layers, policy))


def test_a_lock_in_the_second_file_keeps_what_the_first_allows():
    first = organisation(allow=["bash(make *)"], approve="effects")
    policy = combine([first, organisation("two.yaml", lock_allow=True), repo(approve="commands")])
    assert policy.approve == "effects" and policy.explain("bash", "make all").rule


@pytest.mark.parametrize(
    ("pattern", "is_left_out"),
    [
        ("a.example.com", False),
        ("*.a.example.com", False),
        ("*.org:*", False),
        ("*", False),
        ("[::1]:*", False),
        ("example.com", True),
        ("a.example.com:22", True),
        ("*.org", True),
        ("*.example.net", True),
        ("example.net:*", True),
        ("*:22", True),
    ],
)
def test_a_host_is_named_if_the_ceiling_leaves_nothing_of_it(pattern, is_left_out):
    ceiling = organisation(hosts=["*.example.com", "Example.org:8080", "[::1]:81"])
    layers = [ceiling, repo(allow=[f"net({pattern})"], sandbox={"setup_hosts": [pattern]})]
    assert len(list(left_out(layers, combine(layers)))) == 2 * is_left_out
