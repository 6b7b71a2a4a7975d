import itertools

import pytest

from tests.support.backend import says


@pytest.fixture(params=["sqlite", "postgresql"])
def new_journal(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    numbers = itertools.count()
    return lambda: str(tmp_path / f"journal-{next(numbers)}.db")


@pytest.fixture
def journal(new_journal):
    return new_journal()


@pytest.fixture
def fickle(backend):
    """A backend that answers differently each time."""
    backend.script = lambda request: request.stream(*says("Answer ", str(backend.posts.index(request) + 1)))
    return backend
