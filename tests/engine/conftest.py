import pytest


@pytest.fixture
def forked_ranks(monkeypatch):
    """The supervisor's ranks are forks. The sweeps of tests/cli start them as new interpreters."""
    from tests.forks import forked_rank

    monkeypatch.setattr("segharness.cli.processes._start_rank", forked_rank)
