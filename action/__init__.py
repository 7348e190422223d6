"""The GitHub Action's steps: `run`, `post` and `publish`, and what they share."""
