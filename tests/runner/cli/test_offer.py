import pytest

from agent_box.policies.errors import PolicyError
from agent_box.runner.cli.offer import offer_setup
from agent_box.runner.cli.policy import run_init, run_trust
from agent_box.runner.config.policy import PolicyRequest, load_policy
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("AGENT_BOX_IMAGE", raising=False)
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/go.mod").write_text("module a\ngo 1.22\n")
    return tmp_path / "repo"


def offers(repo, answer):
    shown = []
    offer_setup(repo, lambda text: shown.append(text) or answer)
    return shown


def test_one_yes_writes_and_trusts(repo):
    assert "go mod download" in offers(repo, True)[0]
    sandbox = load_policy(PolicyRequest(Source.locate(repo)), Home.find()).policy.sandbox
    assert (sandbox.image, sandbox.setup) == ("golang:1.22", ("go mod download",))
    assert not offers(repo, True)


def test_a_no_is_remembered_outside_the_repo(repo):
    assert offers(repo, False) and not offers(repo, True)
    assert [path.name for path in repo.iterdir()] == ["go.mod"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"dockerComposeFile": "c.yml"}', "Compose"),
        ('{"postCreateCommand": "go mod download"}', "no image"),
        ('{"image": "golang", "postCreateCommand": "go version; npm i -g x"}', "no step that installs"),
        ('{"image": "golang", "postStartCommand": "go mod download"}', "no step that installs"),
        ('{"image": "golang", "postCreateCommand": "sudo make install"}', "needs root"),
        ('{"image": "golang", "features": {"aws-cli": {}}, "postCreateCommand": "aws s3 sync a b"}', "aws-cli"),
        ('{"image": ', "not JSON"),
    ],
)
def test_a_devcontainer_that_wont_do_gets_the_cause_and_the_proposal(repo, text, cause, capsys):
    (repo / ".devcontainer.json").write_text(text)
    (offered,) = offers(repo, False)
    try:
        run_trust(repo)
    except PolicyError as error:
        print(error)
    by_trust = "".join(capsys.readouterr())
    run_init(repo)
    for said in (offered, by_trust, "".join(capsys.readouterr())):
        assert ".devcontainer.json" in said and cause in said and "golang:1.22" in said
    assert load_policy(PolicyRequest(Source.locate(repo)), Home.find()).policy.sandbox.image == "golang:1.22"


def test_nothing_is_offered_with_a_working_devcontainer_or_without_a_manifest(repo):
    (repo / "empty").mkdir()
    (repo / ".devcontainer.json").write_text('{"image": "golang", "postCreateCommand": "go mod download"}')
    assert not offers(repo, True) and not offers(repo / "empty", True)


def test_no_packages_are_offered_where_the_config_names_kubernetes(repo, tmp_path):
    (repo / "configure.ac").touch()
    (tmp_path / "config/agent-box").mkdir(parents=True)
    (tmp_path / "config/agent-box/config.yaml").write_text("engine: kubernetes\n")
    assert "automake" in offers(repo, True)[0]
    assert not load_policy(PolicyRequest(Source.locate(repo)), Home.find()).policy.sandbox.packages
