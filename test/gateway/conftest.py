"""Fixtures that run a broker and a gateway on loopback."""

from contextlib import ExitStack, closing

import pytest

from benchmarks.gateway_rig import MOSQUITTO, Broker, Subscriber
from grid_perception.gateway.service import Gateway
from grid_perception.gateway.settings import GatewaySettings


@pytest.fixture
def close_later():
    """Yield a function that returns its argument, and closes it after the test."""
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture
def start_broker(tmp_path, close_later):
    """Return a function that starts a broker with additional configuration lines."""
    if not MOSQUITTO:
        pytest.skip("needs mosquitto")
    return lambda *options: close_later(Broker(tmp_path, *options))


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def subscriber(broker, close_later):
    return close_later(Subscriber(broker.port))


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def published_positions():
    """Return the list of the (positions, age_s) pairs that a gateway has published."""
    return []


@pytest.fixture
def start_gateway(data_dir, close_later, published_positions):
    """Return a function that starts a gateway with the given sections, in this process."""

    def start(**sections):
        settings = GatewaySettings(link_timeout_s=0, **sections)
        gateway = close_later(Gateway(settings, data_dir, lambda *update: published_positions.append(update)))
        gateway.start()
        return gateway

    return start
