import pytest

from tests.tasks.lm.trained_runs import train_all


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return train_all(tmp_path_factory.mktemp("lm"))
