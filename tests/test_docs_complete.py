"""The reference names all that the product offers, and its Python samples use only what exists."""

import ast
import dataclasses
import importlib
import inspect
import os
import re
import subprocess
import sys

import pytest

from agent_box import Hooks, Session
from agent_box.runner.cli.slash import TerminalCommands
from agent_box.runner.model.providers import PROVIDERS
from tests.test_docs import ROOT, blocks

PUBLIC_MODULES = ("agent_box", "agent_box.events", "agent_box.models", "agent_box.testing")
APIS = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}
SAMPLES = dict(blocks("python"))


def page(name):
    return (ROOT / "docs" / "reference" / name).read_text()


def first_table(name, heading):
    """The rows of the first table under a heading, each as its cells."""
    section = page(name).split(f"# {heading}\n")[1]
    rows = re.search(r"^\|-.*\n((?:\|.*\n)+)", section, re.MULTILINE)[1].splitlines()
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def words_in_code(text):
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))


def test_the_table_of_slash_commands_has_exactly_those_that_exist():
    commands = TerminalCommands(session=None, view=None)
    listed = {name for row in first_table("terminal.md", "Commands") for name in re.findall(r"`(/[^ `]+)", row[0])}
    assert listed == {*commands.table, *commands.aliases} - {"/"}


def test_the_table_of_providers_is_the_products_in_its_order():
    listed = [
        (name.strip("`"), api.partition(",")[0], key, model.strip("`") or None)
        for name, api, key, model in first_table("models.md", "Providers and keys")
    ]
    assert listed == [
        (
            each.name,
            APIS[each.dialect],
            f"`{each.key_variable}`" + ", optional" * (not each.needs_key),
            each.default_model,
        )
        for each in PROVIDERS
    ]


def test_the_table_of_vendors_variables_has_exactly_those_that_are_read():
    rows = first_table("models.md", "The vendors' own variables")
    listed = {name.strip("`"): words_in_code(" ".join(cells)) for name, *cells in rows}
    for provider in PROVIDERS:
        read = provider.variables
        names = {read.address, read.token, read.custom_headers, *dict(read.headers).values()} - {""}
        assert listed.pop(provider.name, set()) == names
    assert not listed


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_every_public_name_is_on_the_python_page(module):
    assert set(importlib.import_module(module).__all__) - words_in_code(page("python.md")) == set()


def test_every_hook_is_on_the_python_page():
    listed = re.search(r"`Hooks\((.*?)\)`", page("python.md"))[1]
    assert set(re.findall(r"\w+", listed)) == {field.name for field in dataclasses.fields(Hooks)}


def test_the_listed_members_of_a_session_exist_with_their_parameters():
    cells = " ".join(row[0] for row in first_table("python.md", "Sessions"))
    members = re.findall(r"`(await )?(\w+)(?:\((.*?)\))?`", cells)
    assert len(members) == cells.count("`") / 2
    for awaited, name, parameters in members:
        member = getattr(Session, name)
        assert inspect.iscoroutinefunction(member) == bool(awaited), name
        for parameter in filter(None, parameters.split(", ")):
            assert parameter.partition("=")[0] in inspect.signature(member).parameters


@pytest.mark.parametrize("place", SAMPLES)
def test_a_python_sample_imports_only_public_names(place):
    for node in ast.walk(ast.parse(SAMPLES[place])):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("agent_box"):
            assert node.module in PUBLIC_MODULES
            for name in (alias.name for alias in node.names):
                assert f"{node.module}.{name}" in PUBLIC_MODULES or name in importlib.import_module(node.module).__all__


@pytest.mark.slow
def test_the_python_samples_pass_the_type_checker(tmp_path):
    """Users who copy a sample may check its types. tests/e2e/test_python_samples.py runs them."""
    assert SAMPLES
    for place, sample in SAMPLES.items():
        (tmp_path / (re.sub(r"\W", "_", place) + ".py")).write_text(sample)
    # Reading the libraries that we use would take most of the time.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", "--check-untyped-defs"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "."],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT / "src")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
