"""Characters that look like plain ones, as text from a web page or a word processor brings them."""

import re
import unicodedata

_TYPOGRAPHIC = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2014\u2015", "--")
    | dict.fromkeys("\u2018\u2019\u201a", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2044\u2215", "/")
    | dict.fromkeys("\u2217\u204e", "*")
    | dict.fromkeys("\u1680\u2028\u2029\u2800\u3164", " ")
    | dict.fromkeys(map(chr, (0x034F, *range(0xFE00, 0xFE10))), "")
)
_LIKE_LATIN = ("CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE")


def plain(text: str) -> str:
    """Returns text with plain spaces, dashes, quotes and letter forms, and without invisible characters."""
    if text.isascii():
        return text
    visible = "".join(each for each in text if unicodedata.category(each) != "Cf")
    return unicodedata.normalize("NFKC", visible.translate(_TYPOGRAPHIC))


def disguised(text: str) -> str | None:
    """Returns the first character that `plain` would replace by ASCII or drop."""
    return next((each for each in text if not each.isascii() and plain(each).isascii()), None)


def foreign_letter(text: str) -> str | None:
    """Returns a letter of a similar alphabet that stands in a word of Latin ones."""
    for word in re.finditer(r"[^\W\d_]+", text):
        if re.search("[A-Za-z]", word[0]):
            for letter in word[0]:
                if unicodedata.name(letter, "").startswith(_LIKE_LATIN):
                    return letter
    return None


def named(character: str) -> str:
    """Names a character for a message, as in `U+00A0 (no-break space)`."""
    return f"U+{ord(character):04X} ({unicodedata.name(character, 'unnamed').lower()})"
