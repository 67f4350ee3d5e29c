"""The rows of a CSV file with a header, as spreadsheets and databases save them."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from reelpick.schemas.errors import InputError


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each with its line number. Names are in lower case, but the `columns` that it must have are spelt as given."""
    spelling = {name.lower(): name for name in columns}
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            # Spreadsheets separate by semicolons where the comma is the decimal mark.
            delimiter = max(",;\t", key=next((line for line in file if line.strip()), "").count)
            file.seek(0)
            rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            names = [name.strip().lower() for name in next((row for row in rows if "".join(row).strip()), [])]
            header = [spelling.get(name, name) for name in names]
            if missing := [name for name in columns if name not in header]:
                raise InputError(path, f"the first row must be the header, and has no column {', '.join(missing)}")
            least = max(map(header.index, columns)) + 1
            for row in rows:
                if values := [value.strip() for value in row] if "".join(row).strip() else None:
                    if len(values) < least or any(values[len(header) :]):
                        raise InputError(path, f"line {rows.line_num} has {len(row)} fields, not {len(header)}")
                    yield rows.line_num, dict(zip(header, values, strict=False))
    except OSError as error:
        raise InputError(path, str(error.strerror).lower()) from error
    except UnicodeDecodeError as error:
        raise InputError(path, "not UTF-8 text: save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(path, f"not valid CSV: {error}") from error
