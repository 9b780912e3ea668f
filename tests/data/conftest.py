import pytest

from introfactor.config.data import GraphData, TextData
from introfactor.data import prepare_corpus, prepare_graph
from introfactor.errors import UserError


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file under the test's folder, exactly as given."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def graph_of(cache):
    return lambda path, relations=None, **settings: prepare_graph(
        GraphData(path=str(path), **settings), cache, relations
    )


@pytest.fixture
def corpus_of(cache):
    return lambda path, tokenizer_file=None, **settings: prepare_corpus(
        TextData(path=str(path), **settings), cache, tokenizer_file
    )


@pytest.fixture
def refusal(cache):
    """The message with which a call is refused. It must leave nothing in the cache but a lock file."""

    def refusal(prepare, *arguments, **settings):
        before = set(cache.glob("*/*"))
        with pytest.raises(UserError) as error:
            prepare(*arguments, **settings)
        assert all(path.suffix == ".lock" for path in set(cache.glob("*/*")) - before)
        return str(error.value)

    return refusal
