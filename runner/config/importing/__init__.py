"""Another agent's settings in a repo, as a policy would say them."""
