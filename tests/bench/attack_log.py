"""A log of failed logins: a CSV with the columns second, address and account."""

import csv
import re
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple


class Failure(NamedTuple):
    second: float  # Since a midnight.
    address: str
    account: str


def read_failures(path):
    """The log's rows in order of time. Raises ValueError, which names the line and the fix."""
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeError as error:
        raise ValueError(f"It is not UTF-8 ({error}). Save it as UTF-8.") from error
    start, delimiter, columns = _find_header(lines)
    rows, failures = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True), []
    for row in rows:
        cells = [cell.strip() for cell in row]
        if any(cells) and [cell.lower() for cell in cells] != columns:
            try:
                failures.append(_parse(columns, cells))
            except ValueError as error:
                raise ValueError(f"Line {start + rows.line_num}: {error}") from error
    if not failures:
        raise ValueError("It has no rows under its header.")
    return sorted(failures, key=lambda failure: failure.second)


def _find_header(lines):
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            columns = [cell.strip().lower() for cell in row]
            if all(columns.count(name) == 1 for name in Failure._fields):
                return number, delimiter, columns
    raise ValueError(f"It has no header with each of the columns {', '.join(Failure._fields)}.")


def _parse(columns, cells):
    if any(cells[len(columns) :]):
        raise ValueError("It has more cells than the header. Quote a name that has a separator.")
    row = dict(zip(columns, cells, strict=False))
    second, address, account = (row.get(name, "") for name in Failure._fields)
    # "1.234" is a thousand in some countries, so a fraction can't have exactly three digits.
    if not re.fullmatch(r"\d{1,9}(\.(?!\d{3}$)\d+)?|\d(\.\d+)?[eE]\+?0?\d", second):
        raise ValueError(f"The second is {second!r}. Write a plain number, such as 1234.")
    if not account:
        raise ValueError("The account is empty. Give the name that was tried.")
    return Failure(float(second), str(ip_address(address)), account)
