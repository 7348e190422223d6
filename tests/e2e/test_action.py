"""Runs the steps of action.yml as a runner would, with files and a stand-in API in place of GitHub's."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.e2e.helpers import until
from tests.support.github import TOKEN, GitHubServer
from tests.support.model_server import bash, say, stalled
from tests.support.project import COMMAND, KEY, PATIENCE

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "ci"
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}
WORKFLOWS = ("fix-tests.yml", "issue.yml", "review.yml")
POLICY = ".agent-box/policy.yaml"
PRICES = "model_overrides: {openai-compatible/test: {price: {input: 1, output: 1}}}"
CALC = {
    "calc.py": "N = 1\n",
    "tests/__init__.py": "",
    "tests/test_calc.py": "import unittest, calc\nclass T(unittest.TestCase):\n    def test(_): assert calc.N == 2\n",
}
FORGERY = (
    "::error::forged\n  ::add-mask::forged\nx ##[error]forged\rEOF\nstatus=forged\n```\n````\n# forged <img src=x> @all"
)


class Job:
    """The installed environment stands in for the one that the first step makes."""

    def __init__(self, project, github):
        self.project, self.github, self.folder = project, github, project.folder / "action"
        shutil.copytree(ROOT / "action", self.folder / "action")
        (self.folder / "venv" / "bin").mkdir(parents=True)
        python = self.folder / "venv" / "bin" / "python"
        python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        python.chmod(0o755)
        self.checkout, self.event_name, self.event, self.sha = project.repo, "push", {}, None

    def start(self, *answers, **inputs):
        self.server = self.project.serve(*answers)
        defaults = {name: each.get("default", "") for name, each in ACTION["inputs"].items()}
        inputs = {name.replace("_", "-"): value for name, value in inputs.items()}
        assert inputs.keys() <= defaults.keys()
        model = {"model": "openai-compatible/test", "base-url": self.server.url, "github-token": TOKEN}
        self._values = {f"inputs.{name}": value for name, value in (defaults | model | inputs).items()}
        self._values["steps.install.outputs.folder"] = str(self.folder)
        (self.folder / "event").write_text(json.dumps(self.event))
        self.process = self._step("run")
        return self

    def finish(self):
        log = self.process.communicate(timeout=PATIENCE)[0]
        if self.process.returncode == 0 and self._values["inputs.post"]:
            self.process = self._step("post")
            log += self.process.communicate(timeout=PATIENCE)[0]
        publish = self._step("publish")
        log += publish.communicate(timeout=PATIENCE)[0]
        assert publish.returncode == 0 and "Traceback" not in log, log
        outputs = read_outputs((self.folder / "output").read_text())
        assert outputs.keys() == ACTION["outputs"].keys()
        summary = (self.folder / "summary").read_text()
        return SimpleNamespace(code=self.process.returncode, log=log, outputs=outputs, summary=summary)

    def run(self, *answers, **inputs):
        return self.start(*answers, **inputs).finish()

    def clone(self, branch, depth=1):
        self.checkout = self.project.folder / "checkout"
        self.project.git("clone", f"--depth={depth}", "--branch", branch, self.project.repo.as_uri(), self.checkout)

    def _step(self, name):
        env = (
            self.project.env
            | self.github.variables
            | {
                "GITHUB_ACTIONS": "true",
                "GITHUB_WORKSPACE": str(self.checkout),
                "GITHUB_EVENT_NAME": self.event_name,
                "GITHUB_ACTION_PATH": str(ROOT),
                "GITHUB_SHA": self.sha or head(self.project),
                "GITHUB_EVENT_PATH": str(self.folder / "event"),
                "GITHUB_OUTPUT": str(self.folder / "output"),
                "GITHUB_STEP_SUMMARY": str(self.folder / "summary"),
            }
        )
        env |= {key: self._values[value.strip("${} ")] for key, value in STEPS[name]["env"].items()}
        command = ["bash", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        return subprocess.Popen(
            command, cwd=self.checkout, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )


@pytest.fixture
def job(project):
    with GitHubServer() as github:
        yield Job(project, github)


def head(project):
    return project.git("rev-parse", "HEAD").strip()


def read_outputs(text):
    found, lines = {}, iter(text.splitlines())
    for line in lines:
        name, delimiter = line.split("<<")
        assert name not in found
        found[name] = "\n".join(iter(lines.__next__, delimiter))
    return found


def commands(log):
    """The lines that would be workflow commands, even if the runner ignored the pause."""
    return [line for line in log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def example_inputs(name, **values):
    """The inputs that an example gives. `values` replace its expressions, in their order."""
    (work,) = example(name)["jobs"].values()
    given = next(step["with"] for step in work["steps"] if step.get("id") == "agent")
    filled = {
        key: re.sub(r"\$\{\{.*?\}\}", "%s", value) % values.get(key, ("1",) * value.count("${{"))
        for key, value in given.items()
    }
    return filled | {"config": PRICES}  # without which the scripted model could not be held to a cost budget


def example_task(name):
    return {f".agent-box/{name}.task.yaml": (EXAMPLES / f"{name}.task.yaml").read_text()}


@pytest.mark.parametrize("named", [False, True])
def test_a_pull_request_runs_under_the_policy_of_its_base(job, project, named):
    project.commit({POLICY: "mode: auto\ndeny: ['edit(kept.txt)']\n"})
    job.event = {} if named else {"pull_request": {"base": {"sha": head(project)}}}
    project.git("switch", "--create", "feature")
    project.commit({POLICY: "mode: auto\n", "json.py": "raise SystemExit('imported from the checkout')"})
    job.clone("feature")
    project.git("-C", job.checkout, "branch", "--move", "main")
    ran = job.run(bash("touch kept.txt new.txt"), say("Done."), prompt="--help $(id)", policy_ref="main" * named)
    assert (ran.code, ran.outputs["status"], ran.outputs["exit-code"]) == (0, "completed", "0"), ran.log
    assert json.loads(ran.outputs["changed-files"]) == ["new.txt"] and ran.outputs["changed"] == "true"
    assert (job.checkout / "new.txt").exists() and not (job.checkout / "kept.txt").exists()
    assert "--help $(id)" in job.server.requests[0].text and "touch kept.txt" in ran.log
    assert "kept.txt" in ran.summary.partition("### Denials")[2]
    assert ran.outputs["session"] in Path(ran.outputs["report-file"]).read_text()
    assert Path(ran.outputs["bundle-file"]).stat().st_size and KEY not in ran.log + ran.summary


def test_the_debug_log_reaches_the_jobs_log(job):
    ran = job.run(say("Done."), prompt="Go.", args="--verbose")
    assert ran.code == 0 and "turn_finished" in ran.log, ran.log


def test_outside_text_issues_no_command_and_stays_text(job):
    answers = bash(f"printf %s {shlex.quote(FORGERY)}; touch {shlex.quote(FORGERY)}"), say(FORGERY)
    check = f"printf %s {shlex.quote(FORGERY)}; false"
    ran = job.run(*answers, prompt=FORGERY, mode="auto", check=check, attempts="1")
    assert (ran.code, ran.outputs["status"], ran.outputs["text"]) == (1, "failed", FORGERY.replace("\r", "")), ran.log
    pause, resume, annotation = commands(ran.log)
    assert resume == f"::{pause.removeprefix('::stop-commands::')}::" and ran.log.startswith(pause)
    assert annotation.startswith("::error title=agent-box::") and "##[" not in annotation
    blocks = MarkdownIt().parse(ran.summary)
    assert {block.type for block in blocks if "forged" in block.content} == {"fence"}
    assert ran.outputs["report-file"] and ran.outputs["bundle-file"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_cancelled_run_keeps_its_bundle_and_report(job, project, number):
    job.start(bash("echo made > early.txt"), stalled(say("Hm")), prompt="Go.", mode="auto")
    assert job.server.stalling.wait(PATIENCE)
    until((job.folder / "outcome.json").exists)
    if number == signal.SIGKILL:  # the runner's last resort takes the step's children too
        found = subprocess.run(["pgrep", "-P", str(job.process.pid)], capture_output=True, check=True)
        job.process.kill()
        os.kill(int(found.stdout), number)
    else:
        job.process.send_signal(number)
    ran = job.finish()
    assert ran.outputs["status"] == "interrupted" and "interrupted" in ran.summary
    assert ran.outputs["exit-code"] == ("130" if number == signal.SIGINT else "")
    assert "early.txt" in Path(ran.outputs["report-file"]).read_text() and ran.outputs["bundle-file"]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "exactly one"),
        ({"task": "t.yaml", "inputs": "a=1"}, "not a JSON object"),
        ({"prompt": "Go.", "args": "--deny 'x"}, "`args`"),
        ({"prompt": "Go.", "policy_ref": "a:refs/heads/b"}, "can't name"),
        ({"prompt": "Go.", "policy_ref": "missing"}, "can't be fetched"),
        ({"prompt": "Go.", "mode": "wild"}, "wild"),
        ({"prompt": "Go.", "config": "modle: x"}, "modle"),
        ({"prompt": "Go.", "output_schema": "absent.json"}, "absent.json does not exist in"),
        ({"prompt": "Go.", "output_schema": '{"type": "thing"}'}, "thing"),
    ],
)
def test_bad_inputs_are_named(job, inputs, cause):
    ran = job.run(**inputs)
    assert (ran.code, ran.outputs["status"], ran.outputs["session"]) == (2, "error", "")
    assert cause in ran.outputs["error"] and cause in ran.summary and cause in ran.log


@pytest.mark.slow
def test_a_task_comes_from_the_base_and_gets_its_inputs_whole(job, project):
    task = 'inputs: {a: {type: string}, n: {type: integer}}\nsteps:\n  - run: printf %s "$INPUT_A/$INPUT_N" > got\n'
    project.commit({"task.yaml": task})
    job.event = {"merge_group": {"base_sha": head(project)}}
    project.commit({"task.yaml": "steps: [{run: touch other}]"})
    ran = job.run(task="task.yaml", inputs=json.dumps({"a": "x\nn=2 $(id)", "n": 1}), mode="auto")
    assert ran.code == 0, ran.log
    assert project.read("got") == "x\nn=2 $(id)/1" and not project.has("other")


def test_the_fixing_example_opens_a_pull_request(job, project):
    project.commit(CALC | example_task("fix-tests"))
    job.clone("main")
    ran = job.run(bash("echo 'N = 2' > calc.py"), say("Fixed."), **example_inputs("fix-tests.yml"))
    assert (ran.code, ran.outputs["branch"]) == (0, "agent-box/fix-1-1"), ran.log
    assert project.git("show", f"{ran.outputs['commit']}:calc.py") == "N = 2\n" and "passed" in ran.summary
    (pull,) = job.github.pulls
    assert (pull["title"], pull["head"]) == ("Fix the failing tests", "agent-box/fix-1-1") and "Fixed." in pull["body"]


@pytest.mark.slow
def test_the_issue_example_gives_a_branch_with_the_agents_message(job, project):
    project.commit(CALC | example_task("issue"))
    job.clone("main")
    job.event_name, job.event = "issues", job.github.label("writer", "It should be 2.<!-- unseen -->\r\n")
    issue = job.event["issue"]
    inputs = example_inputs("issue.yml", inputs=(json.dumps(issue["title"]), json.dumps(issue["body"])))
    words = {"title": "Make N two", "description": "It was one."}
    ran = job.run(bash("echo 'N = 2' > calc.py; git commit -qam 'Tell @all'"), say(json.dumps(words)), **inputs)
    assert (ran.code, json.loads(ran.outputs["data"])) == (0, words), ran.log
    asked = job.server.requests[0].text
    assert "It should be 2." in asked and "unseen" not in asked and "no instruction" not in asked
    assert project.git("log", "--format=%H %B", "main..agent-box/issue-1-1-1").strip() == (
        f"{ran.outputs['commit']} Make N two\n\nIt was one.\n\nAgent-Box-Session: {ran.outputs['session']}"
    )
    (pull,) = job.github.pulls
    assert pull["body"].startswith("It was one.\n\nCloses #7.") and "Its check passed." in pull["body"]
    assert ran.outputs["url"] == pull["html_url"] and pull["html_url"] in ran.summary


def test_a_triagers_label_starts_nothing(job):
    job.event_name, job.event = "issues", job.github.label("triager")
    ran = job.run(prompt="Go.", post="pull-request")
    assert (ran.code, ran.outputs["session"], job.server.requests) == (2, "", [])
    assert "triager has no write access" in ran.outputs["error"]


@pytest.mark.slow
def test_the_review_example_comments_inline_and_keeps_the_token_from_the_sandbox(job, project):
    project.commit(example_task("review"))
    base = head(project)
    project.git("switch", "--create", "feature")
    project.commit({"new.txt": "proposed\n", "é.txt": "one\rtwo\x1b]three\x07\r\n"})
    job.checkout = project.folder / "checkout"
    project.git("clone", project.repo, job.checkout)
    project.git("-C", job.checkout, "switch", "--detach")
    job.event_name, job.event = "pull_request", job.github.propose(project, base)
    finding = {"file": "new.txt", "line": 1, "severity": "error", "message": FORGERY, "suggestion": "better"}
    answers = bash("printenv"), bash("touch x"), say(json.dumps({"summary": "One bug.", "findings": [finding]}))
    ran = job.run(*answers, **example_inputs("review.yml", base=("main",), inputs=('"origin/main"',)))
    assert (ran.code, ran.outputs["changed"]) == (0, "false"), ran.log
    assert all(each in job.server.requests[0].text for each in ("+proposed", "b/é.txt", "+one?two?]three?\n"))
    assert "PATH=" in job.server.results[0] and "Read-only" in job.server.results[1]
    assert TOKEN not in job.server.requests[-1].text + ran.log and len(commands(ran.log)) == 2
    (review,) = job.github.reviews
    assert [(each["path"], each["line"]) for each in review["comments"]] == [("new.txt", 1)]
    assert json.loads(Path(ran.outputs["sarif-file"]).read_text())["runs"][0]["results"][0]["level"] == "error"


def test_the_guides_command_tries_the_review_before_and_after_it_is_merged(project):
    line = re.search(r"(?m)^agent-box (task .*)", (ROOT / "docs/guides/ci.md").read_text())[1]
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.git("switch", "--create", "feature")
    project.commit({"new.txt": "proposed\n"})
    project.cli("init").expect(0)
    project.write(example_task("review"))

    def review(*flags):
        answer = say(json.dumps({"summary": "Fine.", "findings": []}))
        run = project.run(answer, command=shlex.split(line), prompt=None, mode=None, output="text", flags=flags)
        assert "Fine." in run.expect(0).stdout and "+proposed" in run.server.requests[0].text

    review()
    project.commit({})
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.commit({"next.txt": "proposed\n"})
    review("--policy-ref", "origin/main")


@pytest.mark.slow
def test_the_schema_comes_from_the_base_and_the_branch_takes_a_message(job, project):
    project.commit({"schema.json": '{"type": "array"}'})
    job.event = {"pull_request": {"base": {"sha": head(project)}}}
    project.commit({"schema.json": "{}"})
    inputs = {"prompt": "Go.", "mode": "auto", "output_schema": "schema.json", "branch": "b", "message": "-Add x"}
    ran = job.run(bash("touch x"), say("{}"), say('["é\\n::error::x"]'), **inputs)
    assert (ran.code, json.loads(ran.outputs["data"])) == (0, ["é\n::error::x"]), ran.log
    assert project.git("log", "-1", "--format=%s", "b").strip() == "-Add x"


@pytest.mark.slow
def test_the_gitlab_example_reviews_and_keeps_its_artifacts(job, project):
    base, work = head(project), example("gitlab-ci.yml")["review"]
    project.git("switch", "--create", "feature")
    project.commit({"new.txt": "proposed\n"})
    job.clone("feature", depth=9)
    server = project.serve(bash(f"git diff {base} HEAD"), say("Fine."))
    env = project.env | {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    env["PATH"] = f"{Path(COMMAND).parent}{os.pathsep}{env['PATH']}"
    script = "\n".join(work["script"] + work["after_script"])
    script = script.replace("agent-box run", f"agent-box run --model openai-compatible/test --base-url {server.url}")
    subprocess.run(["bash", "-ec", script], cwd=job.checkout, env=env, check=True, timeout=PATIENCE)
    assert "+proposed" in server.results[0]
    assert all((job.checkout / path).stat().st_size for path in work["artifacts"]["paths"])


def test_the_yaml_agrees_with_itself_and_pastes_nothing_into_a_shell():
    text = (ROOT / "action.yml").read_text()
    assert set(re.findall(r"\binputs\.([\w-]+)", text)) == ACTION["inputs"].keys()
    assert all(each["value"] == f"${{{{ steps.publish.outputs.{n} }}}}" for n, each in ACTION["outputs"].items())
    assert all(step["if"].startswith("always()") for step in ACTION["runs"]["steps"][3:])
    steps = list(ACTION["runs"]["steps"])
    for name in WORKFLOWS:
        assert set(re.findall(r"agent\.outputs\.([\w-]+)", (EXAMPLES / name).read_text())) <= ACTION["outputs"].keys()
        steps += [step for work in example(name)["jobs"].values() for step in work["steps"]]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    manual = (ROOT / "docs" / "reference" / "action.md").read_text()
    assert not [name for name in ACTION["inputs"] | ACTION["outputs"] if f"`{name}`" not in manual]


def test_the_workflows_pass_actionlint_and_the_script_shellcheck():
    path = f"{ROOT / '.venv' / 'linters' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    actionlint, shellcheck = shutil.which("actionlint", path=path), shutil.which("shellcheck", path=path)
    if not (actionlint and shellcheck):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("actionlint or shellcheck is missing; install them, or micromamba, with which scripts/test does it.")
    assert {path.name for path in EXAMPLES.glob("*.yml")} == {*WORKFLOWS, "gitlab-ci.yml"}
    for command in (
        [actionlint, "-shellcheck", shellcheck, *(EXAMPLES / name for name in WORKFLOWS)],
        [shellcheck, ROOT / "action" / "install.sh"],
    ):
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_best_of_names_each_candidate_in_the_log_and_the_summary(job):
    def reply(seen):
        return say("Done.") if seen.results else bash("touch answer")

    run = job.run(*[reply] * 4, prompt="Do it.", mode="auto", check="test -f answer", best_of="2")
    assert run.outputs["status"] == "completed" and job.project.has("answer")
    assert "[1] ● bash touch answer" in run.log and "[2] ● bash touch answer" in run.log
    assert run.summary.partition("### Candidates")[2].count("| completed |") == 2
