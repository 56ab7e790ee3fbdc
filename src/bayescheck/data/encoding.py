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
    """From the first block that is not plain ASCII. `otherwise` takes Windows-1252's place."""
    sample = next((block for block in blocks(path) if not block.isascii()), None)
    if sample is None:
        return "utf-8"
    from bs4 import UnicodeDammit

    if len(sample) == BLOCK_BYTES:
        # An even offset beside a line break splits no character, in any of the encodings.
        sample = sample[: (sample.rfind(b"\n") + 1) // 2 * 2] or sample
    read = UnicodeDammit(sample, user_encodings=(allowed := ["utf-8", otherwise or "cp1252"]))
    found = read.original_encoding
    if read.contains_replacement_characters or found not in (*allowed, "utf-16le", "utf-16be"):
        raise not_text(path)
    return "utf-16" if found.startswith("utf-16") else found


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
