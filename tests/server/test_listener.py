"""The listening socket."""

import pytest

import mdistance as md
from mdistance.server.listener import Listener


def test_listener_rejects_the_port_of_a_service_that_is_starting():
    first = Listener("127.0.0.1", 0, [])
    with first.socket, pytest.raises(md.SettingError, match="Cannot listen"):
        Listener("127.0.0.1", first.socket.getsockname()[1], [])
