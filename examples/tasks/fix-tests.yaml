# agent-box task examples/tasks/fix-tests.yaml --mode auto --input issue="median is wrong for even counts"
description: Calls the model only if the tests fail, and succeeds only if they then pass.
inputs:
  issue: {type: string, default: No issue was given.}
  tests: {type: string, default: python3 -m unittest, description: The test command.}
steps:
  - id: before
    run: bash -c "$INPUT_TESTS"
    continue_on_error: true
  - if: before.failed
    agent: |
      Make the tests pass by fixing the code, not the tests.
      The issue: {{ issue }}
      The tests said: {{ before.output }}
    check: bash -c "$INPUT_TESTS"
    attempts: 3
