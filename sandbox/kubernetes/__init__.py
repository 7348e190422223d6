"""The engine seam on Kubernetes, through `kubectl`."""
