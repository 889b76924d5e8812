"""The footnotes of result rows, shared by all tables and figures."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from raenv.evaluation.comparison import TEXT_NOTES

_FLAGS = {
    "steady": ("†", "not steady: the figures depend on the slots that were measured"),
    "recovers": ("‡", "does not recover from a flood, so it may collapse in the long run"),
    "feasible": ("¶", "not feasible: it violates a constraint by more than its interval"),
}
_COLLAPSED = "§", "collapsed: most UEs fail, because collisions fill the channel"
_NOTE_TEMPLATES = {"window": "{}", "trained_with": "trained with {}", "caveats": "{}"}
FOOTNOTE_COLUMNS = (*_FLAGS, "collapsed", *TEXT_NOTES, "warmup")


class Footnotes(NamedTuple):
    symbols: list[str]  # for each row
    legend: dict[str, str]  # by symbol; the entry "" applies to all rows

    def annotate_names(self, names: Iterable[str]) -> list[str]:
        """Return the row `names`, each with its symbols in brackets."""
        pairs = zip(names, self.symbols, strict=True)
        return [f"{name} [{symbols}]" if symbols else name for name, symbols in pairs]

    def format_legend(self) -> list[str]:
        # Without brackets, the letter "a" would read as the first word of its note.
        labels = (f"[{symbol}]" if symbol.isalpha() else symbol for symbol in self.legend)
        pairs = zip(labels, self.legend.values(), strict=True)
        return [f"{label} {text}".strip() for label, text in pairs]


def _iter_letters() -> Iterator[str]:
    for index in itertools.count():
        yield chr(ord("a") + index % 26) * (1 + index // 26)


def collect_footnotes(table: pd.DataFrame) -> Footnotes:
    """Assign a symbol to each of `_FLAGS` and to `collapsed`, and a letter to each note."""
    row_symbols: list[list[str]] = [[] for _ in range(len(table))]
    legend: dict[str, str] = {}

    def add_footnote(row_mask: pd.Series, symbol: str, text: str) -> None:
        for row_index in row_mask.to_numpy().nonzero()[0]:
            row_symbols[row_index].append(symbol)
            legend[symbol] = text

    collapsed = table.get("collapsed", pd.Series(False, table.index)).eq(True)
    for column, (symbol, text) in _FLAGS.items():
        if column in table:  # "collapsed" implies "does not recover"
            add_footnote(
                table[column].eq(False) & ~(collapsed & (column == "recovers")), symbol, text
            )
    add_footnote(collapsed, *_COLLAPSED)
    letters = _iter_letters()
    for column, template in _NOTE_TEMPLATES.items():
        notes = table[column].fillna("") if column in table else pd.Series()
        for note in filter(None, notes.unique()):
            if column == "window" and notes.nunique() == 1:
                legend[""] = note
            else:
                add_footnote(notes.eq(note), next(letters), template.format(note))
    return Footnotes([",".join(symbols) for symbols in row_symbols], legend)
