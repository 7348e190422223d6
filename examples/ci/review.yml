# Copy to .github/workflows/, and put the repo and commit of your copy of agent-box in `uses`.
name: Review

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    # A pull request from a fork gets no secrets, and so no model.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit and its parents
          persist-credentials: false

      - id: agent
        uses: OWNER/agent-box@COMMIT
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          mode: read-only
          args: --time-budget 900 --cost-budget 2
          prompt: |
            Review the change that `git diff HEAD^1 HEAD` shows. Report bugs and missing tests, the gravest first,
            each with its file and line. Write plain text.

      - name: Post the review
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          SUMMARY: ${{ steps.agent.outputs.summary-file }}
        run: gh pr comment "$NUMBER" --body-file "$SUMMARY"
