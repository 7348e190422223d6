"""A place to run things. Knows nothing of models or policy files. Private."""
