# Copy to .agent-box/, and put in your own test command. While the tests pass, it costs no tokens.
steps:
  - id: tests
    run: python3 -m unittest
    continue_on_error: true
  - if: tests.failed
    agent: "Find out why the tests fail, and fix the cause without changing them. They said: {{ tests.output }}"
    check: python3 -m unittest
    attempts: 3
