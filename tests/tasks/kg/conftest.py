import pytest

from introfactor import load
from tests.tasks.kg.made_runs import all_scores, make_run


@pytest.fixture(scope="session")
def made_run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("made"))


@pytest.fixture(scope="session")
def made_model(made_run):
    return load(made_run)


@pytest.fixture(scope="session")
def made_scores(made_model):
    return all_scores([made_model.checkpoint.read("states")], made_model.checkpoint.read("relations"))
