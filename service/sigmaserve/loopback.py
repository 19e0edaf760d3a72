"""Recognizes host names and addresses that refer to this machine, without a DNS lookup."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address


def parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    """Return the address that `host` spells, including short forms such as `127.1`."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def is_loopback_host(host: str) -> bool:
    """Return whether a connection to `host` stays on this machine."""
    if address := parse_ip_address(host):
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"
