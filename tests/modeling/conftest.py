import pytest

from collector.dataset.merging import sample_dataset
from collector.modeling import train
from tests.modeling import machine


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return sample_dataset(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def lawful(tmp_path_factory):
    return machine.make(tmp_path_factory.mktemp("lawful"), host="secret-host")


@pytest.fixture(scope="session")
def line_file(lawful, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "line.json"
    train(lawful, "linear").save(path)
    return path
