from tests.results import result  # noqa: F401
