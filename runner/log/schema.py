"""The JSON Schema of `--output jsonl`. Run this module to print it."""

import json
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from agent_box.runner.log import events as ev


def json_schema() -> str:
    """Returns the schema as text."""
    adapter: TypeAdapter[Any] = TypeAdapter(Annotated[ev.Event, Field(discriminator="type")] | ev.Result)
    definitions = adapter.json_schema()["$defs"]
    result = definitions["Result"]
    del result["properties"]["replayed"]
    result["properties"]["type"] = {"const": "result"}
    lines = [kind.__name__ for kind in get_args(ev.Event)]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A line of agent-box's --output jsonl",
        "description": "Later versions may add event types and fields; skip those that you don't know.",
        "type": "object",
        "required": ["type", "session"],
        "properties": {"type": {"type": "string"}, "session": {"type": "string"}, "time": {"type": "number"}},
        "oneOf": [{"$ref": f"#/$defs/{name}"} for name in (*lines, "Result")],
        "$defs": definitions,
    }
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    print(json_schema(), end="")
