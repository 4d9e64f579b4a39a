"""The corpus of recorded cases and public files, which lives outside the repository."""

import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ["T7_CORPUS"]).resolve() if os.environ.get("T7_CORPUS") else None
MODELS = Path(__file__).parent.parent / "models"

needs_corpus = pytest.mark.skipif(CORPUS is None, reason="T7_CORPUS does not name the corpus")


def corpus_files(pattern):
    """Pytest parameters for the corpus files that match, or one skip that says why."""
    if CORPUS is None:
        return [pytest.param(None, marks=needs_corpus)]
    paths = sorted(CORPUS.glob(pattern))
    assert paths, f"nothing matches {pattern} in {CORPUS}"
    return [pytest.param(path, id=path.name) for path in paths]
