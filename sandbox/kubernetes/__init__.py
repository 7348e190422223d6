"""The Kubernetes engine, which works through `kubectl`."""
