"""Opt-in: set AGENT_BOX_TEST_MODEL_URL to a llama.cpp server's address, such as http://127.0.0.1:8080/v1.

With `-s`, it prints how much of each second request the server had cached.
"""

import os

import pytest

URL = os.environ.get("AGENT_BOX_TEST_MODEL_URL")


@pytest.mark.skipif(not URL, reason="AGENT_BOX_TEST_MODEL_URL is not set.")
@pytest.mark.parametrize("provider", ["llamacpp", "openai", "anthropic"])
def test_a_real_model_makes_a_file(project, provider):
    model = ["--model", f"{provider}/local", "--base-url", URL, "--context-window", 8192, "--max-output-tokens", 256]
    flags = [*model, "--mode", "auto", "--output", "json", "--max-steps", 6]
    run = project.cli("run", "Run this command: touch made.txt", *flags).expect(0, "completed")
    assert project.has("made.txt") and run.result["changed_files"] == ["made.txt"]
    first, second, *_ = (
        event["usage"] for event in project.log(run.result["session"]) if event["type"] == "model_replied"
    )
    print(f"{provider}: {second['cached_input_tokens']} of {second['input_tokens']} tokens were cached")
    assert first["output_tokens"] > 0 and second["cached_input_tokens"] >= 0.95 * first["input_tokens"]
