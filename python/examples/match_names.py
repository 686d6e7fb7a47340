"""Finds misspelt names by the TF-IDF of their trigrams, with tilewise and with SciPy alone.

The names are those of Unicode's characters, which come with Python.
"""

import random
import sys
import time
import unicodedata
from typing import Any

import numpy as np
import scipy.sparse

import tilewise


def unicode_names() -> list[str]:
    """The names that people wrote, without those that are made from a code."""
    names = (unicodedata.name(chr(code), "") for code in range(sys.maxunicode + 1))
    return [
        name
        for name in names
        if name and not name.startswith(("CJK", "HANGUL SYLLABLE"))
    ]


def misspelt(name: str, rng: random.Random) -> str:
    place = rng.randrange(len(name))
    return name[:place] + rng.choice("AEIOU") + name[place + 1 :]


def tf_idf(texts: list[str]) -> Any:
    """A row of length 1 for each text, with a column for each trigram."""
    trigrams: dict[str, int] = {}
    rows, columns = [], []
    for row, text in enumerate(texts):
        for start in range(len(text)):
            rows.append(row)
            columns.append(
                trigrams.setdefault(f" {text} "[start : start + 3], len(trigrams))
            )
    places = (np.array(rows, np.int32), np.array(columns, np.int32))
    counts = scipy.sparse.csr_array((np.ones(len(rows), np.float32), places))
    counts.data *= np.log(len(texts) / np.bincount(counts.indices))[counts.indices]
    counts.data /= np.repeat(
        np.sqrt((counts * counts).sum(axis=1)), np.diff(counts.indptr)
    )
    return counts


def main() -> None:
    names, rng = unicode_names(), random.Random(1)
    meant = rng.sample(range(len(names)), 2000)
    vectors = tf_idf(names + [misspelt(names[index], rng) for index in meant])
    known, queries = vectors[: len(names)].T.tocsr(), vectors[len(names) :]

    start = time.perf_counter()
    best = tilewise.matmul(queries, known, top_n=1)
    middle = time.perf_counter()
    scores = (queries @ known).max(axis=1).toarray()
    end = time.perf_counter()

    np.testing.assert_allclose(best.data, scores, rtol=1e-5)
    found = np.count_nonzero(best.indices == meant)
    print(f"{found} of {len(meant)} misspelt names were found among {len(names)}")
    print(f"tilewise took {middle - start:.3f} s, and SciPy {end - middle:.3f} s")


if __name__ == "__main__":
    main()
