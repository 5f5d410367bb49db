"""Listening, on loopback unless there is a token."""

import re
import socket

import uvicorn
from fastapi import FastAPI

from leakgrid_theory import membership
from leakgrid_theory.service.guards import is_loopback

TOKEN_VARIABLE = "LEAKGRID_THEORY_TOKEN"


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Raises `ValueError` with a message for the user."""
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise ValueError(f"{TOKEN_VARIABLE} must be at least 16 ASCII characters, with no spaces.")
    if token is None and not is_loopback(host):
        raise ValueError(
            f"Other machines could reach {host or 'every address'}, so the service needs a token. "
            f"Set {TOKEN_VARIABLE} to a long random string, or leave out --host."
        )
    host = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ValueError(f"Can't listen on {host} port {port}: {error.strerror}. Choose another --port.") from None
    # asyncio leaves Nagle's algorithm on for a socket made this way, which adds 40 ms to each request.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM."""
    membership(2, 0.5, label_noise=0.1)  # so that no request waits for SciPy's imports
    config = uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([listener])
