"""Text in a spreadsheet's cells. An apostrophe in front keeps it from being read as a formula, a number or a date."""

from __future__ import annotations

import re
import unicodedata

LABEL_SEPARATOR = "|"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)(?:[\d\s.,:/%()$€£¥et+-]|[ap]m|{_MONTH})+", re.IGNORECASE)
_SPECIAL_WORDS = {"true", "false", "nan", "null", "na", "n/a", "<na>"}


def as_cell(text: str) -> str:
    return f"'{text}" if _is_misread(text) else text


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_misread(cell[1:]) else cell


def _is_misread(text: str) -> bool:
    plain = unicodedata.normalize("NFKC", text).lstrip("'").strip()
    is_special = plain.startswith(("=", "+", "-", "@", "#")) or plain.lower() in _SPECIAL_WORDS
    return is_special or bool(_NUMBER_OR_DATE.fullmatch(plain[:60]))
