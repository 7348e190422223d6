"""The policy that `init` writes."""

from agent_box.runner.config.project import POLICY_PATH
from agent_box.runner.errors import UsageError
from agent_box.runner.workspace.source import Source

STARTER = """\
# What a coding agent may do in this repo. Every key is optional.
# Try a rule with:  agent-box policy explain 'bash(git push)'
version: 1

# What happens where no rule matches: read-only, ask (the default), edit or auto.
# mode: edit

# Deny beats ask, and ask beats allow. A last * matches any further words. Paths are as in .gitignore.
allow:
  # - bash(pytest *)
  # - edit(docs/**)
  # - net(*.example.com)
ask:
  # - bash(git commit *)
deny:
  - bash(git push *)
  # - edit(migrations/**)  # rolled back, whichever program made the change
  # - read(secrets/**)     # never enters the sandbox; the agent then gets no git history

sandbox:
  # image: node:22
  # setup: [npm ci]
  # memory: 4g

limits:
  # steps: 200

# `agent-box policy check` verifies these.
examples:
  - {call: bash(git push origin main), expect: deny}
"""


def write_starter(source: Source) -> None:
    path = source.folder / POLICY_PATH
    if path.parent.is_symlink():
        raise UsageError(f"{path.parent} is a link; make it a folder, or write the policy yourself.")
    try:
        path.parent.mkdir(exist_ok=True)
        with open(path, "x", encoding="utf-8") as file:
            file.write(STARTER)
    except OSError as error:
        raise UsageError(f"{path} can't be written ({error.strerror}); make {path.parent} a writable folder.") from None
