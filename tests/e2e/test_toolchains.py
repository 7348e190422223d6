import json
import zipfile

import pytest

from tests.e2e.helpers import sentence
from tests.support.model_server import bash, say

pytestmark = pytest.mark.slow

POLICY = ".agent-box/policy.yaml"


def test_after_init_the_tests_find_their_dependency(project):
    with zipfile.ZipFile(project.repo / "dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "ANSWER = 42\n")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")
    check = "import app, dep\nprint('right' if app.ANSWER == dep.ANSWER else 'wrong')\n"
    project.commit({"requirements.txt": "./dep-1-py3-none-any.whl\n", "app.py": "ANSWER = 41\n", "ci/check.py": check})
    assert "Found pip" in project.cli("init").expect(0).stdout
    test = bash("python ci/check.py")
    run = project.run(test, bash("sed -i s/41/42/ app.py"), test, say("Fixed.")).expect(0)
    assert "wrong" in run.server.results[0] and "right" in run.server.results[2]
    assert run.result["changed_files"] == ["app.py"] and not project.has(".venv")


def test_init_refuses_what_is_no_image(project):
    assert "not an image's name" in sentence(project.cli("init", "--image", "a\nmode: auto").expect(2))
    assert not project.has(POLICY)


def test_on_kubernetes_init_names_the_packages_and_writes_none(project):
    project.commit({"configure.ac": ""})
    assert "automake" in project.cli("init", "--engine", "kubernetes").expect(0).stderr
    assert "packages" not in project.read(POLICY) and "./configure" in project.read(POLICY)


def test_a_devcontainer_applies_once_it_is_trusted(project):
    keys = {
        "image": project.env.pop("AGENT_BOX_IMAGE"),
        "remoteEnv": {"PATH": "${containerWorkspaceFolder}/tools:${containerEnv:PATH}"},
        "postCreateCommand": ["sh", "-c", "echo $((6*7)) > ~/made"],
        "forwardPorts": [3000],
    }
    project.commit({".devcontainer.json": json.dumps(keys)})
    assert "devcontainer" in project.cli("init").expect(0).stderr
    assert "is not trusted, so it was skipped" in project.cli("policy", "check").expect(0).stderr
    project.cli("trust").expect(0)
    run = project.run(bash("echo $(cat ~/made) $PATH"), say("Done.")).expect(0)
    assert "42 /workspace/tools:/workspace/.venv/bin:" in run.server.results[0] and "forwardPorts" in run.stderr
