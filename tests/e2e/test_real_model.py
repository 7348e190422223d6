"""Opt-in: set AGENT_BOX_TEST_MODEL_URL to a llama.cpp server's address, such as http://127.0.0.1:8080/v1."""

import os

import pytest

URL = os.environ.get("AGENT_BOX_TEST_MODEL_URL")


@pytest.mark.skipif(not URL, reason="AGENT_BOX_TEST_MODEL_URL is not set.")
def test_a_real_model_makes_a_file(project):
    del project.env["LLM_API_KEY"]
    flags = ["--model", "llamacpp/local", "--base-url", URL, "--mode", "auto", "--output", "json", "--max-steps", 6]
    run = project.cli("run", "Run this command: touch made.txt", *flags).expect(0, "completed")
    assert project.has("made.txt") and run.result["changed_files"] == ["made.txt"]
    assert run.result["usage"]["output_tokens"] > 0
