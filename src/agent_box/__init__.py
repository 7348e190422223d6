"""Hand a repo to a coding agent without handing over the machine."""

__version__ = "0.1.0"
__all__ = ["__version__"]
