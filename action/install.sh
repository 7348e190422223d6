#!/usr/bin/env bash
# Installs the Action's own copy of agent-box in a new folder, and leaves the job's Python and PATH alone.
set -euo pipefail

folder=$(mktemp -d "$RUNNER_TEMP/agent-box.XXXXXX")
cd "$folder" # away from the checkout, whose files may be a stranger's

if ! python3 -I -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "::error::agent-box needs Python 3.11 or later; add actions/setup-python before this step."
    exit 2
fi
python3 -I -m venv venv
venv/bin/python -I -m pip install --quiet --disable-pip-version-check \
    --constraint "$GITHUB_ACTION_PATH/constraints.txt" "${GITHUB_ACTION_PATH}[mcp]"
cp -R "$GITHUB_ACTION_PATH/action" . # with `uses: ./`, the agent's changes could reach the originals
echo "folder=$folder" >>"$GITHUB_OUTPUT"
