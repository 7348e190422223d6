"""Records a scripted session in a real container: `python -m tests.runner.archive.bundle.make_fixture FILE`.

Once a format is released, its fixture is never made again: it stands for the bundles that users hold.
"""

import json
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.runner.archive.bundle.parts import Parts
from tests.support import images
from tests.support.model_server import bash, call, error, say
from tests.support.project import Project

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def record(project):
    project.git("tag", "--annotate", "--message", "One", "v1")
    project.commit({"calc.py": "def add(a, b):\n    return a - b\n", ".gitignore": "*.log\n"})
    session = (
        project.run(
            bash("git describe; git log --format=%s"),
            error(429, "slow down", {"retry-after": "0"}),
            call("edit", path="calc.py", old_string="a - b", new_string="a + b") + bash("git push"),
            bash("git describe > version; ln -s calc.py link; printf '\\0\\377' > data.bin"),
            say("Fixed."),
            prompt="Fix add.",
            flags=["--deny", "bash(git push *)"],
        )
        .expect(0)
        .session
    )
    resume = ("resume", session)
    project.run(bash("rm calc.py"), say("Removed."), prompt="Remove it.", command=resume).expect(0)
    project.cli("undo", session).expect(0)
    project.write({"notes.txt": "From the user.\n"})
    project.run(bash("cat notes.txt calc.py > both"), say("Joined."), prompt="Join them.", command=resume).expect(0)
    project.cli("shell", session, "--", "sh", "-c", "echo typed > by-hand").expect(0)
    schema = project.folder / "schema.json"
    schema.write_text('{"required": ["files"]}')
    session = (
        project.run(
            call("delegate", prompt="What is in both?"),
            call("read", path="both"),
            say("A note and a function."),
            bash(f"echo {PIXEL} | base64 -d > pixel.png; git stash -uq; git stash apply -q"),
            call("read", path="pixel.png"),
            bash("true", background=True),
            call("job", action="wait", id=1),
            say('{"files": 2}'),
            prompt="Look it over.",
            command=("fork", session),
            flags=["--output-schema", schema],
        )
        .expect(0)
        .session
    )
    project.cli("export", session, "-o", project.folder / "run.bundle").expect(0)
    return Parts(project.folder / "run.bundle")


def neutral(parts, folder):
    text = parts.log().decode().replace(str(folder), "/example").replace(images.full(), "example-image")
    text = re.sub(r"127\.0\.0\.1:\d+", "model.example.com", text)
    parts.events = [json.loads(line) for line in text.splitlines()]
    return parts


def main(target):
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder), images.full())) as project:
        neutral(record(project), project.folder).write(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
