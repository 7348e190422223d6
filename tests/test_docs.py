"""All YAML and JSON, and every command and link, in the docs and the examples is checked against the product."""

import json
import re
import shlex
import textwrap
from pathlib import Path

import pytest
import typer
import yaml
from pydantic import TypeAdapter

from action.findings import read_review
from agent_box import Result
from agent_box.policies.ceilings import ORGANISATION_KEYS
from agent_box.policies.documents import read_document, validate
from agent_box.runner.cli.commands import app
from agent_box.runner.config.output_schema.schema import checked
from agent_box.runner.config.output_schema.validation import mistakes
from agent_box.runner.config.schemas import UserFile
from agent_box.runner.workflows.batch.file import read_batch
from agent_box.runner.workflows.tasks.file import read_task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "AGENTS.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(path for path in ROOT.glob("examples/**/*") if path.suffix in (".yaml", ".yml", ".py", ".md"))
COMMAND_LINE = re.compile(r"(?:^[\s#$-]*|\| |&& )(?:\w+=\S+ )*(agent-box [a-z].*)", re.MULTILINE)
USERS_KEYS = set(UserFile.model_fields) - {
    "version",
    "extends",
    "mode",
    "allow",
    "ask",
    "deny",
    "sandbox",
    "limits",
    "mcp",
    "examples",
}


def name(path):
    return str(path.relative_to(ROOT))


def blocks(language):
    """The place and the text of each code block in a language, which may be a pattern. Those in lists count too."""
    for page in PAGES:
        text = page.read_text()
        for found in re.finditer(rf"^( *)```(?:{language})\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL):
            yield f"{name(page)}:{text.count(chr(10), 0, found.start()) + 1}", textwrap.dedent(found[2])


def documents():
    files = [(name(path), path.read_text()) for path in EXAMPLES if path.suffix in (".yaml", ".yml")]
    return [pytest.param(text, id=place) for place, text in (*blocks("yaml"), *files)]


def commands():
    texts = [*blocks("sh"), *blocks("yaml"), *((name(path), path.read_text()) for path in EXAMPLES)]
    for place, text in texts:
        for line in re.findall(COMMAND_LINE, text.replace("\\\n", " ")):
            yield pytest.param(line, id=f"{place} {line[:40]}")


@pytest.mark.parametrize("text", documents())
def test_yaml_is_what_it_looks_like(text, tmp_path, monkeypatch):
    data, *others = yaml.safe_load_all(text)
    if "apiVersion" in data:  # tests/sandbox/engines tries what they grant
        assert all(each["apiVersion"] and each["kind"] and each["metadata"]["name"] for each in (data, *others))
        return
    assert not others
    if isinstance(data, list) or "jobs" in data or "script:" in text or "uses:" in text:
        declared = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
        assert set(action_inputs(data)) <= set(declared)
    elif "steps" in data:
        assert read_task(text.encode(), "task").steps
    elif USERS_KEYS & set(data):
        assert validate(read_document(text.encode(), "config"), UserFile).config()
    else:
        (path := tmp_path / "policy.yaml").write_text(text)
        monkeypatch.setenv("AGENT_BOX_HOME", str(tmp_path / "state"))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        own = bool(set(ORGANISATION_KEYS) & set(data))
        monkeypatch.setenv("AGENT_BOX_SYSTEM_POLICY", str(path) if own else "")
        flags = [] if own else ["--policy", str(path)]
        assert app(["policy", "check", "--repo", str(tmp_path), *flags], standalone_mode=False) == 0


def action_inputs(value):
    """The names under `with` of each step that uses our Action."""
    if isinstance(value, dict) and "agent-box" in str(value.get("uses")):
        yield from value.get("with", {})
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from action_inputs(part)


@pytest.mark.parametrize("text", [pytest.param(text, id=place) for place, text in blocks("jsonl?")])
def test_json_is_what_the_product_takes_or_prints(text, tmp_path):
    if '"prompt":' in text:
        (path := tmp_path / "batch.jsonl").write_text(text)
        assert len(read_batch(path, tmp_path)) == len(text.splitlines())
        return
    data = json.loads(text)
    if servers := data.get("agent_servers") or data.get("mcpServers"):
        assert servers["agent-box"]["command"].endswith("agent-box")
        assert not parsed(servers["agent-box"]["args"]).args
    elif "findings" in data:
        review = read_task((ROOT / "examples/ci/review.task.yaml").read_bytes(), "review").steps[-1]
        assert mistakes(review.output_schema, data) == [] and read_review(data).findings
    elif "status" in data:
        assert json.loads(json.dumps(TypeAdapter(Result).validate_json(text, strict=True).as_json())) == data
    else:
        assert "properties" in checked(data), "a new kind of sample needs a check here"


def test_every_code_block_is_of_a_kind_that_is_checked():
    """tests/e2e/test_python_samples.py runs the Python. Text and Markdown are only shown."""
    assert [place for place, _ in blocks(r"(?!(?:sh|yaml|jsonl?|lua|python|text|markdown)\n)\w+")] == []
    for _, text in blocks("lua"):  # an editor's settings
        assert not parsed(json.loads(f"[{re.search('args = {(.*?)}', text)[1]}]")).args


def parsed(words):
    """Parses the words after `agent-box`. Raises for a command, a flag or a value that it does not take."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    return command.make_context(command.name, words)


@pytest.mark.parametrize("line", list(commands()))
def test_a_command_parses(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in list(lexer)[1:]:
        if re.fullmatch(r"[|&;<>]+", word):
            break
        words.append(word)
    assert not parsed(words).args


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere_and_flags_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    known = typer.main.get_command(app).commands
    for command, rest in re.findall(r"`agent-box ([a-z]+)([^`]*)`", text):
        flags = {
            flag
            for each in (known[command], *getattr(known[command], "commands", {}).values())
            for parameter in each.params
            for flag in parameter.opts
        }
        assert set(re.findall(r"(?<!\S)--[a-z-]+", rest)) <= {*flags, "--help"}


def test_the_readme_lists_every_page():
    pages = [page for page in PAGES if name(page) not in ("README.md", "AGENTS.md")]
    assert [name(page) for page in pages if f"({name(page)})" not in PAGES[0].read_text()] == []
