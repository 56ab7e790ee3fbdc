"""Which encoding a text file is in."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from bayescheck.clock import check_time
from bayescheck.errors import InputError

BLOCK_BYTES = 1 << 20
ADVICE = 'name its encoding, as in encoding = "cp932" or --encoding cp932'


def known_encoding(name: str) -> str:
    """Python's own name for an encoding of text."""
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown encoding {name!r}. Use one of Python's names, such as cp932, cp949, gbk, "
            "cp1251 or latin-1."
        ) from None
    return codecs.lookup(name).name


def blocks(path: Path) -> Iterator[bytes]:
    with pa.input_stream(path) as file:
        while block := file.read(BLOCK_BYTES):
            check_time()
            yield block


def detect(path: Path, otherwise: str | None) -> str:
    """UTF-8 is never put to the detector, which takes "°C" for Windows-1252."""
    decode = codecs.getincrementaldecoder("utf-8")().decode
    try:
        for block in blocks(path):
            decode(block[:1] if block.isascii() else block)
        decode(b"", True)
    except UnicodeDecodeError as error:
        if otherwise:
            return otherwise
        from charset_normalizer import from_bytes

        # Its usual threshold is for prose, and a column of prices in £ exceeds it.
        match = from_bytes(error.object, cp_isolation=["utf_16", "cp1252"], threshold=100).best()
        if match is None:
            raise not_text(path) from None
        return known_encoding(match.encoding)
    return "utf-8"


def not_text(path: Path) -> InputError:
    return InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252. If it is text, {ADVICE}. If not, "
        "unpack it, or give it the ending of its format, such as .xlsx or .parquet."
    )


def notes_on(encoding: str, stated: bool) -> tuple[str, ...]:
    if encoding.startswith("utf"):
        return ()
    name = "Windows-1252 (cp1252)" if encoding == "cp1252" else encoding
    advice = "" if stated else f" If its labels look garbled, {ADVICE}."
    return (f"The table was read in the encoding {name}.{advice}",)
