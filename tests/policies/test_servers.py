"""An MCP server's entry, as people write it."""

import json

import pytest

from agent_box.policies.documents import read_document, validate
from agent_box.policies.errors import PolicyError
from agent_box.policies.reading import MISPLACED, layer_from_json, layer_of
from agent_box.policies.schema import PolicyFile
from agent_box.policies.settings import McpServer

URL = "https://example.com/mcp"


def read(text):
    document = read_document(text.encode(), "p.yaml")
    return layer_of(document, validate(document, PolicyFile, MISPLACED), "project")


@pytest.mark.parametrize(
    ("entry", "server"),
    [
        ("{command: [a, 1.10, '${B}']}", McpServer(("a", "1.10", "${B}"))),
        ("{type: STDIO, command: a, args: [1.10, true], env: {}, description: d}", McpServer(("a", "1.10", "true"))),
        ("{command: a 'b c'}", McpServer(("a", "b c"))),
        ("{command: my tools/a, args: [b]}", McpServer(("my tools/a", "b"))),
        ("{command: true, args: }", McpServer(("true",))),
        ("{command: a, args: [b, '${env:C}']}", McpServer(("a",), args=("b", "${C}"))),
        ("{command: '${CLAUDE_PROJECT_DIR:-.}/a'}", McpServer(("/workspace/a",))),
        (f"{{type: streamableHttp, URL: '{URL}'}}", McpServer(url=URL)),
        (f"{{type: sse, url: '{URL}', headers: {{N: 1.0}}}}", McpServer(url=URL, headers={"N": "1.0"}, type="sse")),
        ("{command: a, disabled: true}", None),
    ],
)
def test_an_entry_is_read_and_survives_the_log(entry, server):
    layer = read(f"mcp:\n  s: {entry}")
    assert layer.mcp.get("s") == server
    assert layer_from_json(json.loads(json.dumps(layer.to_json()))).mcp == layer.mcp


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "a", "url": URL}, "keep one"),
        ({"command": " "}, "neither"),
        ({"command": "a", "type": "http"}, "needs a `url`"),
        ({"url": URL, "type": "ws"}, "stdio"),
        ({"command": "cd a && b"}, "no shell"),
        ({"command": "a 'b"}, "never closed"),
        ({"command": "a", "headers": {"A": "b"}}, "only for a `url`"),
        ({"command": "a", "env": {"A": "${input:a}"}}, "nobody is asked"),
        ({"command": "a", "autoApprove": ["b"]}, "allow rules"),
        ({"url": URL, "env": {"A": "b"}}, "only for a `command`"),
        ({"url": "example.com/mcp"}, "not an http"),
        ({"url": "https://example.com:99999/"}, "not an http"),
        ({"url": "https://${A}.example.com/"}, "only the path and query"),
        ({"url": "https://me:written-out-token@example.com/"}, "Authorization header"),
        ({"url": f"{URL}?api_key=written-out-token"}, "a token is written out"),
        ({"url": URL, "headers": {"Authorization": "Bearer written-out-token"}}, "a token is written out"),
        ({"url": URL, "headers": {"A": "b\r\nC: written-out-token"}}, "line break"),
        ({"url": URL, "headers": {"A b": "c"}}, "header's name"),
        ({"url": URL, "headers": {"A": "${B"}}, "begins no variable"),
        ({"url": URL, "headers": {"A": "b", "a": "c"}}, "twice"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_token(entry, words):
    with pytest.raises(PolicyError) as raised:
        read(json.dumps({"mcp": {"s": entry}}))
    assert words in str(raised.value) and "written-out" not in str(raised.value)


def test_a_whole_file_of_another_tool_is_told_its_key():
    with pytest.raises(PolicyError, match="under `mcp`"):
        read('{"mcpServers": {"s": {"command": "a"}}}')
