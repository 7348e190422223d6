class Unsupported(Exception):
    """Something that the fake does not imitate. It fails the test, since a guess could hide a fault."""
