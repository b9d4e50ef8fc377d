import pytest

from tests.routing.dataset import RoutingDataset


@pytest.fixture
def dataset():
    return RoutingDataset()
