"""Any text as LaTeX that needs no package, and how much room it takes at 9 pt.

The widths are upper bounds for Computer Modern, Times and Palatino, so that what fits here fits
in each.
"""

import re
import unicodedata
from functools import lru_cache

from anyascii import anyascii

EM = 9.0  # points

_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%#_"},
    **{sign: f"{{{sign}}}" for sign in "[]*'"},  # they could be options, or join in a ligature
    **{sign: f"$\\{sign}$" for sign in "${}"},  # as text, they need fonts that TeX may lack
    **{sign: f"${sign}$" for sign in "<>|"},
    "\\": r"$\backslash$",
    "~": r"$\sim$",
    "^": r"\^{}",
    "`": r"\`{}",
    '"': "{''}",
    "–": "{--}",
    "—": "{---}",
    "…": r"\ldots{}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "→": r"$\to$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
}
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SIGNS |= {
    letter: f"$\\{name}$"
    for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True)
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# In em. Any other character is taken to be as wide as the widest letter.
_WIDTHS = {
    **dict.fromkeys("ijl.,:;'![]| ", 0.35),
    **dict.fromkeys("frtsI()-", 0.43),
    **dict.fromkeys("0123456789acez_*–?", 0.52),
    **dict.fromkeys("bdghknopquvxyJS/", 0.62),
    **dict.fromkeys("ABCDEFGHKLNOPQRTUVXYZ", 0.84),
}
_WIDEST = 1.06
_LONGEST_RUN = 6  # characters between two places where a long word may break


def _is_supported(character: str) -> bool:
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_accented = base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS
    return character in _SIGNS or is_accented or " " <= character <= "~"


@lru_cache(2**12)
def typesettable(text: str) -> str:
    """Returns the text with the letters that pdfLaTeX lacks spelt in Latin ones."""
    letters = unicodedata.normalize("NFC", " ".join(text.split()))
    spelt = "".join(each if _is_supported(each) else anyascii(each) for each in letters)
    return " ".join("".join(filter(_is_supported, spelt)).split())


def escaped(text: str) -> str:
    parts = []
    for character in typesettable(text):
        if character in _SIGNS or character.isascii():
            parts.append(_SIGNS.get(character, character))
        else:
            base, accent = list(unicodedata.normalize("NFD", character))
            parts.append(f"\\{_ACCENTS[accent]}{{{base}}}")
    # Two hyphens would become a dash, and in some encodings two commas a quotation mark.
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(parts))


@lru_cache(2**12)
def width_of(text: str) -> float:
    return EM * sum(_WIDTHS.get(character, _WIDEST) for character in typesettable(text))


def _pieces(word: str, width: float) -> list[str]:
    """Cuts a word that is wider than its column, after punctuation where that is enough."""
    if width_of(word) <= width:
        return [word]
    pieces = []
    for piece in re.findall(r"[^-_/.,:=]+[-_/.,:=]?|.", word):
        if width_of(piece) <= width:
            pieces.append(piece)
        else:
            run = max(1, min(_LONGEST_RUN, int(width / (EM * _WIDEST))))
            pieces += [piece[start : start + run] for start in range(0, len(piece), run)]
    return pieces


def breakable(text: str, width: float) -> str:
    """Returns the text as LaTeX that can be broken into lines of this width."""
    words = typesettable(text).split()
    return " ".join(r"\allowbreak{}".join(map(escaped, _pieces(word, width))) for word in words)


def line_count(text: str, width: float) -> int:
    """Returns the most lines that `breakable` text takes."""
    lines, used = 1, 0.0
    for word in typesettable(text).split():
        for piece in _pieces(word, width):
            if used and used + width_of(piece) > width:
                lines, used = lines + 1, 0.0
            used += width_of(piece)
        used += EM * _WIDTHS[" "]
    return lines


def shortened(text: str, most_characters: int) -> str:
    """Cuts the middle out of a text, because names often differ only at their end."""
    text, half = typesettable(text), most_characters // 2
    return text if len(text) <= most_characters else f"{text[:half]}…{text[-half:]}"
