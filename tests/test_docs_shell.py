"""What the docs' shell samples name exists. tests/test_docs.py parses the `agent-box` commands among them."""

import importlib.util
import json
import re
import shutil
import subprocess
import tomllib
from functools import cache

import pytest

from benchmarks.__main__ import arguments
from tests.test_docs import ROOT, blocks

SAMPLES = [pytest.param(text, id=place) for place, text in blocks("sh")]
ALL = "\n".join(text for _, text in blocks("sh"))
AUDIT_LOG = "/var/log/agent-box/audit.jsonl"


def found(pattern):
    matches = sorted(set(re.findall(pattern, ALL, re.MULTILINE)))
    assert matches, pattern
    return matches


@cache
def code():
    folders = ("runner", "sandbox", "tests")
    return "\n".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))


@pytest.mark.parametrize("text", SAMPLES)
def test_bash_can_read_a_sample(text):
    done = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("path", found(r"(?:^|\s|/agent-box/)((?:examples|scripts)/[\w./-]+|Dockerfile\.\w+)"))
def test_a_path_in_the_checkout_exists(path):
    assert (ROOT / path).exists()


@pytest.mark.parametrize("extras", found(r"install .*\[([\w,]+)\]'"))
def test_the_extras_exist(extras):
    offered = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras.split(",")) <= set(offered)


@pytest.mark.parametrize("module", found(r"python -m (tests\.[\w.]+)"))
def test_a_module_exists(module):
    assert importlib.util.find_spec(module)


@pytest.mark.parametrize("name", found(r"\b(AGENT_BOX_\w+)="))
def test_a_variable_is_known(name):
    assert re.search(rf"\b{name}\b", code())


@pytest.mark.parametrize("line", found(r"^docker build .*"))
def test_a_build_takes_its_arguments(line):
    name = line.rpartition("< ")[2]
    (recipe,) = [*ROOT.glob(name), *ROOT.glob(f"examples/*/{name}")]
    declared = re.findall(r"^ARG (\w+)", recipe.read_text(), re.MULTILINE)
    assert set(re.findall(r"--build-arg (\w+)", line)) <= set(declared)


@pytest.mark.parametrize("words", found(r"^scripts/benchmark ([^#\n]*)"))
def test_the_benchmark_takes_its_arguments(words, monkeypatch):
    monkeypatch.setattr("sys.argv", ["benchmark", *words.split()])
    assert arguments().names == [word for word in words.split() if word.isalpha()]


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is missing")
def test_the_queries_of_the_audit_log_find_the_hosts_and_the_cost(tmp_path):
    lines = (ROOT / "tests/runner/api/fixtures/audit-1.jsonl").read_text().splitlines()
    entries = list(map(json.loads, lines))
    host = next(each for each in entries if each["type"] == "host")
    entries += [host | {"target": "docs.example.com", "allowed": True}, {"type": "usage", "cost_usd": 1.25}] * 2
    (log := tmp_path / "audit.jsonl").write_text("\n".join(map(json.dumps, entries)))
    queries = re.findall(r"^jq .*", ALL.replace(AUDIT_LOG, str(log)), re.MULTILINE)
    answers = [subprocess.check_output(["bash", "-c", each], text=True) for each in queries]
    assert [answer.split() for answer in answers] == [["2", "docs.example.com"], ["2.5"]]
