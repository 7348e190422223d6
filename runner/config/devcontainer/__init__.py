"""A repo's devcontainer.json, as a layer of its policy."""
