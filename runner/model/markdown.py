"""Tells a model's own tags from those that its reply only quotes."""


def in_code(text: str, place: int) -> bool:
    """Says whether a place in Markdown is inside a fenced block or a span of code."""
    line = text[text.rfind("\n", 0, place) + 1 : place]
    return bool(text.count("```", 0, place) % 2 or line.replace("```", "").count("`") % 2)
