"""Names from a file, on their way to a person's eyes."""


def printable(text: str) -> str:
    """One line that does nothing to a terminal: control characters are spelled as Python spells them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
