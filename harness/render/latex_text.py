"""Plain text in LaTeX: escaping it, and estimating its width."""

import re
import unicodedata
from collections.abc import Iterator

from .formatting import printable

_OGONEKS = dict(zip("ĄąĘęĮįŲųǪǫ", "AaEeIiUuOo", strict=True))
_T1_SYMBOLS = {
    **dict(zip("ÐðÞþĐđŊŋ", ["DH", "dh", "TH", "th", "DJ", "dj", "NG", "ng"], strict=True)),
    **{"«": "guillemotleft", "»": "guillemotright", "\u2039": "guilsinglleft", "\u203a": "guilsinglright"},
    **{"„": "quotedblbase", "\u201a": "quotesinglbase", '"': "textquotedbl"},
}
_ESCAPES = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        # After a line break, [ and * would be read as its options.
        **{mark: f"{{{mark}}}" for mark in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "†": r"$\dagger$",
        "≈": r"$\approx$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "\u2212": "$-$",
        # LaTeX's default font encoding lacks these, and stops at them.
        **{letter: rf"\UseTextAccent{{T1}}{{\k}}{{{base}}}" for letter, base in _OGONEKS.items()},
        **{letter: rf"\UseTextSymbol{{T1}}{{\{name}}}" for letter, name in _T1_SYMBOLS.items()},
    }
)
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True))
_LONGEST_WORD = 24
_WIDTHS = {
    **dict.fromkeys("0123456789$*#aceosz", 0.5),
    **dict.fromkeys("ijl.,:;[]'!|", 0.28),
    **dict.fromkeys("frt()-I ", 0.37),
    **dict.fromkeys("+<>=±≈&@w", 0.78),
    **dict.fromkeys("mMW%", 0.92),
}
"""In em, rounded from Computer Modern, which is wider than the Times of most venues."""


def latex_text(text: str) -> str:
    escaped = printable(unicodedata.normalize("NFC", text)).translate(_ESCAPES)
    # Two hyphens would become a dash.
    return re.sub(r"-(?=-)", "-{}", escaped)


def latex_prose(text: str) -> str:
    """For a paragraph or a caption, in which a long path or override may break across lines."""

    def breakable(word: str) -> str:
        pieces = re.findall(r"[^/_=,]{1,16}[/_=,]*|[/_=,]+", word) if len(word) > _LONGEST_WORD else [word]
        return r"\allowbreak{}".join(map(latex_text, pieces))

    return " ".join(map(breakable, text.split()))


def stand_ins(document: str) -> Iterator[str]:
    """Definitions for the characters at which pdfLaTeX would stop. Any that a paper can typeset are left alone."""
    for character in sorted({character for character in document if not character.isascii()}):
        code_point = f"(U+{ord(character):04X})"
        stand_in = rf"\ensuremath{{\{_GREEK[character]}}}" if character in _GREEK else code_point
        yield rf"\expandafter\providecommand\csname u8:\detokenize{{{character}}}\endcsname{{{stand_in}}}"


def text_width(text: str) -> float:
    """In em."""

    def width(character: str) -> float:
        if ord(character) > 0x17F and character not in "≈†…" and character not in _GREEK:
            return 4.8  # It may be spelled as its code point.
        return _WIDTHS.get(character, 0.76 if character.isupper() else 0.55)

    return sum(map(width, text))
