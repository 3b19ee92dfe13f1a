"""The service's listening socket, which needs a token unless it is private to this machine."""

import ipaddress
import os
import socket
from collections.abc import Sequence

from mdistance.errors import SettingError
from mdistance.messages import Option

TOKEN_VARIABLE = "MDISTANCE_TOKEN"


class Listener:
    """Listens at once, so that a mistake shows before a long start. Connections wait until a worker is ready."""

    def __init__(self, host: str, port: int, allowed_hosts: Sequence[str]) -> None:
        _check_token(is_exposed=bool(allowed_hosts) or not _is_loopback(host))
        self.allowed_hosts = [host, *allowed_hosts]
        try:
            family, socket_type, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self.socket = socket.socket(family, socket_type, protocol)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            self.socket.bind(address)
            self.socket.listen()  # Until then, SO_REUSEADDR lets another service bind the same address.
        except (OSError, UnicodeError) as error:
            raise SettingError(
                f"Cannot listen on {host} port {port}: {error}. Choose another ",
                Option("host"),
                " or ",
                Option("port"),
                ".",
            ) from error

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_token(is_exposed: bool) -> None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and (not token or token != token.strip()):
        raise SettingError(f"{TOKEN_VARIABLE} is empty or has spaces around it. Set it to a secret, or unset it.")
    if is_exposed and not token:
        raise SettingError(
            f"To serve beyond this machine, set the environment variable {TOKEN_VARIABLE} to a long secret."
        )
