"""Keeping other users of the machine out of MLflow's server.

It has no login, and can be made to serve any file that its owner can read, the home and the data among them.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path

from uvicorn.protocols.http.h11_impl import H11Protocol

_REFUSAL = (
    b"HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This MLflow server answers only the user who started it.\n"
)


class OwnerOnly(H11Protocol):
    """HTTP for the user who runs it, and for root, who can read the home anyway."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        ends = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        self._is_owner = all(ends) and _user_of(*ends) in (os.getuid(), 0)

    def data_received(self, data: bytes) -> None:
        if self._is_owner:
            super().data_received(data)
        else:
            self.transport.write(_REFUSAL)
            self.transport.close()


def _user_of(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """Return the id of the user whose socket connects these two, from Linux's tables."""
    own, other = (
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}" for host, port in (client, server)
    )
    mapped = f"{0:016X}{int.from_bytes(bytes([0, 0, 255, 255]), sys.byteorder):08X}"
    for table, prefix in ((Path("/proc/net/tcp"), ""), (Path("/proc/net/tcp6"), mapped)):
        for row in map(str.split, table.read_text().splitlines() if table.exists() else ()):
            # A socket that was closed has no inode, and reads as root's.
            if row[1:3] == [prefix + own, prefix + other] and row[9] != "0":
                return int(row[7])
    return None
