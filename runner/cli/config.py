"""What `config get` and `config set` do."""

import json
import sys

from agent_box.runner.config.editing import get_value, set_value
from agent_box.runner.config.user import config_path
from agent_box.runner.util.safe_text import emit


def run_get(key: str) -> int:
    """Prints a key's value, and returns the exit code: 1 if it is not set."""
    if (value := get_value(key)) is None:
        emit(f"{key} is not set in {config_path()}.", sys.stderr)
        return 1
    emit(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), sys.stdout)
    return 0


def run_set(key: str, value: str) -> None:
    """Sets a key, and says where."""
    set_value(key, value)
    emit(f"Set {key} in {config_path()}.", sys.stderr)
