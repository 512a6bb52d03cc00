"""How large an input may be. The largest public log has about 130 million rows."""

from knowtrace.datasets.errors import DataError

MOST_ROWS = 200_000_000
#: In characters for an id, and in bytes for a line, which may hold all of one student's answers.
LONGEST_ID, LONGEST_LINE = 10_000, 16_000_000
#: After decompression. A workbook is read cell by cell, and so has a lower limit.
MOST_BYTES, MOST_WORKBOOK_BYTES = 100_000_000_000, 4_000_000_000
#: Logs shrink to a tenth or so. Beyond the first gigabyte, a file may not grow more than this many times.
MOST_EXPANSION, FREE_BYTES = 200, 1_000_000_000


def require_rows(count: int, source: object) -> None:
    if count > MOST_ROWS:
        raise DataError(f"{source} has over {MOST_ROWS:,} rows, which is the limit. Split it by skill.")


def require_bytes(size: int, stored: int, source: object, most: int | None = None) -> None:
    """`size` is what `stored` bytes have expanded to so far."""
    if size > (most := most or MOST_BYTES):
        raise DataError(
            f"{source} holds over {most:,} bytes, which is the limit. Keep only the columns that are needed."
        )
    if size > max(FREE_BYTES, MOST_EXPANSION * stored):
        raise DataError(
            f"{source} expands to over {MOST_EXPANSION} times its size, which is the limit. If it is a real log, "
            "decompress it first."
        )
