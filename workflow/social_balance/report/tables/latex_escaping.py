"""Escapes text for LaTeX, so that pdfLaTeX typesets Latin, Greek and Cyrillic letters without any package."""
# ruff: noqa: RUF001

import unicodedata

# pdfLaTeX stops at a character that no loaded package declares, so \unicodeor prints its second argument instead.
# XeLaTeX and LuaLaTeX, which define \Umathcode, always get the character.
FALLBACK_MACRO = r"""\providecommand{\unicodeor}[2]{\ifdefined\Umathcode#1\else
\ifcsname u8:\detokenize{#1}\endcsname#1\else#2\fi\fi}
"""
# Runs of consecutive letters, by first code, in the AMS font wncyr10, which every TeX distribution includes.
_CYRILLIC_RANGES = {0: "ЊЉЏЭІЄЂЋњљџэієђћЮЖЙЁѴѲЅЯюжйёѵѳѕя", 65: "АБЦДЕФГХИЈКЛМНОПЧРСТУВЩШЫЗ", 94: "ЬЪ"}
_CYRILLIC_RANGES |= {97: "абцдефгхијклмнопчрстувщшыз", 126: "ьъ"}
_CYRILLIC_CODES = {letter: code for first, run in _CYRILLIC_RANGES.items() for code, letter in enumerate(run, first)}
# It redefines a primitive within a group, because a list of tables is typeset before any macro that a table defines.
_CYRILLIC_TEMPLATE = r"{\font\nullfont=wncyr10 at 1em \nullfont\char%d}"
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''", "“": "``", "”": "''"}
    | {"×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$", "−": "$-$", "—": "---", "–": "--", "‘": "`", "’": "'"}
    | {character: character for character in "ØøŁłÆæŒœßı"}
    # The default font encoding, OT1, lacks these.
    | {character: rf"{{\fontencoding{{T1}}\selectfont {character}}}" for character in "ÐðÞþĐđŊŋ«»‹›„‚˛"}
    | {"ħ": r"$\hbar$", "Ħ": r"\mbox{\protect\rlap{\raisebox{.55ex}{\kern.12em--}}H}"}
    | {"ə": r"\protect\rotatebox[origin=c]{180}{e}", "Ə": r"\protect\rotatebox[origin=c]{180}{\Large e}"}
    # Greek letters that have no command, or one that differs from their Unicode name.
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
    | {"Λ": r"$\Lambda$", "λ": r"$\lambda$", "ς": r"$\varsigma$"}
    | {letter: rf"\unicodeor{{{letter}}}{{{_CYRILLIC_TEMPLATE % code}}}" for letter, code in _CYRILLIC_CODES.items()}
)
# By the code point of a combining character: the template that puts its accent on a letter.
_ACCENTS = (
    {0x300 + offset: rf"\{name}{{%s}}" for offset, name in enumerate("`'^~= u.\" rHv") if name != " "}
    | {0x309: r"{\accent39 %s\relax}", 0x31B: r"%s\kern-.15em'"}  # Vietnamese hook and horn
    | {0x323: r"\d{%s}", 0x326: r"\textcommabelow{%s}", 0x327: r"\c{%s}", 0x331: r"\b{%s}"}
    | {0x328: r"{\fontencoding{T1}\selectfont\k{%s}}"}
)
_ABOVE = 230  # the Unicode combining class of accents above the letter


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    base, *marks = list(unicodedata.normalize("NFD", character))
    if marks and base.isalpha() and base <= "џ" and all(ord(mark) in _ACCENTS for mark in marks):
        code = _escape_character(base)
        for mark in sorted(marks, key=unicodedata.combining, reverse=True):  # An accent above needs the bare letter.
            template = _ACCENTS[ord(mark)]
            if unicodedata.combining(mark) == _ABOVE and len(code) > 1:
                # TeX cannot accent a math symbol or an accented letter, so the accent is overlaid.
                height = (0.35 if code.startswith("\\") else 0) + (0.5 if base.isupper() else 0)
                accent = rf"\raisebox{{{height}ex}}{{{template % ''}}}"
                template = rf"\mbox{{\protect\ooalign{{\hfil{accent}\hfil\cr %s\cr}}}}"
            code = template % code
        return code
    if "Α" <= character <= "ω" and character.isalpha():
        name = unicodedata.name(character).split()[-1]
        return f"$\\{name.lower() if character.islower() else name.title()}$"
    if not character.isprintable():
        return f"(U+{ord(character):04X})"
    return character if character.isascii() else rf"\unicodeor{{{character}}}{{(U+{ord(character):04X})}}"


def escape_latex(text: str) -> str:
    """Return LaTeX code for `text`. Code that contains \\unicodeor needs FALLBACK_MACRO before it."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))
