import pytest
import typer

from agent_box.runner.cli.commands import app, narrow_to


def built():
    return set(typer.main.get_group(app).commands)


@pytest.fixture(autouse=True)
def whole_app_afterwards(monkeypatch):
    monkeypatch.setattr(app, "registered_commands", app.registered_commands)
    monkeypatch.setattr(app, "registered_groups", app.registered_groups)


def test_only_the_named_command_is_built():
    narrow_to("run")
    assert built() == {"run"}


@pytest.mark.parametrize("word", ["--help", "policy", "rn"])
def test_any_other_word_leaves_every_command(word):
    every = built()
    narrow_to(word)
    assert built() == every > {"run", "policy"}
