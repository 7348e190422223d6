# For questions and reviews: the agent can read and run commands, but the workspace is mounted read-only.
version: 1
mode: read-only
