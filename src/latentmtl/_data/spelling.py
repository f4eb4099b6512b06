"""Ids, labels and levels as people type them: stray spaces, case, and words for a missing value."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_GAP = re.compile(
    r"[-\s._?\u2013\u2014]*|\W*(n[./ ]?a|n\.d|nan|(?-i:NaT)|null|missing|k\.a)\W*"
    r"|\\N|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
_NAMES = ("Na", "Nan")
"""Capitalised like this, they are an element and a province."""
AS_CATEGORIES = "make the column categorical, as astype('category') does"


def tidy(text: str) -> str:
    """Return a text without stray spaces and invisible characters, and with composed accents."""
    if not text.isprintable():
        letters = _TERMINAL_COLOUR.sub("", text)
        text = "".join(each for each in letters if each.isprintable() or each.isspace())
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _folded(text: str) -> str:
    """Drop what may or may not matter: case, the width of letters, and a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def unified(texts: list[str]) -> list[str]:
    """Tidy distinct texts if that makes two the same. Otherwise they stay as the user has them."""
    tidied = list(map(tidy, texts))
    return tidied if len(set(tidied)) < len(texts) else texts


def means_gap(text: str) -> bool:
    """Return whether a text is blank, or one of the ways in which people write a missing value."""
    return bool(_GAP.fullmatch(text)) and text not in _NAMES


def gap_words(texts: Iterable[str], among: Collection[str], may_be_codes: bool = True) -> list[str]:
    """Return those texts that stand for a missing value in a column that also holds ``among``.

    "-" is a sign beside "+", and "NA" is a code beside "EU" where the column ``may_be_codes``.
    """
    found = [text for text in texts if means_gap(text)]
    if found and any(tidy(each).startswith("+") and not each.strip("+ ") for each in among):
        found = [text for text in found if set(tidy(text)) != {"-"}]
    if may_be_codes and "NA" in map(tidy, found) and any(map(_is_code, among)):
        found = [text for text in found if tidy(text) != "NA"]
    return found


def _is_code(text: str) -> bool:
    return bool(re.fullmatch("[A-Z]{2}", tidy(text))) and not means_gap(text)


@dataclass(frozen=True)
class Spellings:
    """Finds known texts by any spelling."""

    by_tidy: dict[str, str]
    by_folded: dict[str, str]  # by ``_folded`` of the tidy text

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Spellings":
        """Index texts. Of two with one spelling, the first is found."""
        by_tidy = {tidy(text): text for text in reversed(list(texts))}
        return cls(by_tidy, {_folded(key): text for key, text in by_tidy.items()})

    def __add__(self, later: "Spellings") -> "Spellings":
        return Spellings(later.by_tidy | self.by_tidy, later.by_folded | self.by_folded)

    def refuse_other_case(self, new: Iterable[str], subject: str) -> None:
        """Refuse texts that differ only in case from each other or from a known one.

        If some known ones differ in that way, then case does tell these texts apart.
        """
        if len(self.by_folded) < len(self.by_tidy):
            return
        seen: dict[str, str] = {}
        for text in new:
            key = _folded(tidy(text))
            first = self.by_folded.get(key) or seen.setdefault(key, text)
            if first != text and tidy(first) != tidy(text):
                raise ValueError(
                    f"{subject} {first!r:.60} and {text!r:.60} differ only in case or the like. "
                    "If they are the same, write them alike, as str.lower() does. If they are "
                    f"not, {AS_CATEGORIES}."
                )


def refuse_mixed_case(texts: Iterable[str], subject: str) -> None:
    """Refuse two texts that differ only in case. ``subject`` says what they are, in the plural."""
    Spellings({}, {}).refuse_other_case(texts, subject)
