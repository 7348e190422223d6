"""The Docker engine. Only `client` touches the Docker SDK."""
