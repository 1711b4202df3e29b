"""Normalizes agent names, so that network files, personas and events match the same agents."""

import re
import unicodedata

# NUL, soft hyphen, zero-width spaces and joiners, byte-order mark and text direction marks.
_INVISIBLE = re.compile("[\0\u00ad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# Maps apostrophes, hyphens and double quotes to ASCII, and deletes the joiners that some scripts display.
_KEY_TRANSLATION = str.maketrans(
    "`\u2018\u2019\u201b\u2032\u02b9\u02bb\u02bc\u2010\u2012\u2013\u2014\u2212\u201c\u201d\u201e",
    "'" * 8 + "-" * 5 + '"' * 3,
    "\u200c\u200d\ufe0f",
)
# Maps lowercase Cyrillic and Greek letters to the Latin ones that they, or their capitals, resemble.
_HOMOGLYPHS = str.maketrans("аеорсухівнкмтαο", "aeopcyxibhkmtao")


def normalize_name(name: str) -> str:
    """Remove invisible characters and extra whitespace, apply NFKC, and restore integers saved as 1.0 or 1e+00."""
    # An acute accent typed as an apostrophe is replaced first, because NFKC would turn it into a space and a mark.
    name = unicodedata.normalize("NFKC", " ".join(_INVISIBLE.sub("", name).replace("\u00b4", "'").split()))
    if re.fullmatch(r"\d(\.\d+)?[eE]\+0\d", name):
        name = str(float(name))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def make_name_key(name: str) -> str:
    """Return a key shared by names that differ only in case, a final period, or the style of a quote or hyphen."""
    return re.sub(r"(?<=\w)\.$", "", normalize_name(name).translate(_KEY_TRANSLATION).casefold())


def strip_leading_zeros(name: str) -> str:
    """Return "7" for "007". A name that is not an integer is unchanged."""
    return re.sub(r"^0+(?=\d+$)", "", name)


def make_similarity_key(name: str) -> str:
    """Return a key shared by names that may or may not be one agent: P01 and P1, Li-Na and Li Na, ONeil and O'Neil."""
    key = re.sub(r"(?<![\d.])0+(?=\d)|^'|\b'\b", "", make_name_key(name).translate(_HOMOGLYPHS))
    return re.sub(r"(?<=[^\W\d_])[-_. ]+(?=[^\W_])", " ", key)


def select_node_names(labels: dict[str, str]) -> dict[str, str]:
    """Map node ids to their `labels`, or to themselves if a label is empty or shared by two nodes."""
    are_distinct = len({make_similarity_key(label) for label in labels.values() if label}) == len(labels)
    return labels if are_distinct else {node: node for node in labels}
