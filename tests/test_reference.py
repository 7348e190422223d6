"""The reference names every command, flag, key and variable, and nothing that is gone."""

import dataclasses
import re

import pytest

from agent_box.runner.workflows.batch.file import Entry
from scripts import reference

ROOT = reference.FOLDER.parents[1]
PAGES = sorted(reference.FOLDER.glob("*.md"))
# We set these ourselves, for our own programs in the container.
INTERNAL_VARIABLES = {"AGENT_BOX_CALL", "AGENT_BOX_PROGRAM", "AGENT_BOX_PYTHON"}


@pytest.fixture(scope="module")
def tables():
    return reference.tables()


def first_column(page, heading):
    """The names in the first column of the table under a heading."""
    section = (reference.FOLDER / page).read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    return set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))


def test_the_generated_tables_are_current(tables):
    stale = [page.name for page in PAGES if page.read_text() != reference.filled(page, tables)]
    assert not stale, "run: python -m scripts.reference"


def test_each_generated_table_stands_in_one_place(tables):
    assert sorted(name for page in PAGES for name in reference.REGION.findall(page.read_text())) == sorted(tables)


def test_each_of_the_generators_links_is_used(tables):
    text = "\n".join(tables.values())
    for links in (reference.COMMAND_LINKS, reference.KEY_LINKS):
        for page, names in links.items():
            assert text.count(f"]({page})") >= len(names), page


def test_every_variable_is_listed():
    files = [path for folder in ("runner", "sandbox", "policies", "action") for path in (ROOT / folder).rglob("*.py")]
    used = {name for path in files for name in re.findall(r"\bAGENT_BOX_[A-Z_]+", path.read_text())}
    assert first_column("config.md", "Variables") == used - INTERNAL_VARIABLES


def test_every_key_of_a_batch_is_listed():
    assert first_column("automation.md", "An entry's keys") == {field.name for field in dataclasses.fields(Entry)}
