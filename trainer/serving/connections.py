"""The HTTP server, on which clients that stall hold up nobody else."""

import socket
from typing import Any

import flask
import waitress
from waitress.channel import HTTPChannel

from configs.errors import InputError
from trainer.serving.limits import MAX_BODY_BYTES

MAX_CONNECTIONS = 200  # With two temporary files each, they stay under the usual limit of 1,024 open files.
IDLE_SECONDS = 60
THREADS = 32  # So that a status request is answered while predictions wait their turn.


class _Connection(HTTPChannel):
    """At the limit, Waitress would stop accepting. Here the connection that has been silent longest makes room."""

    def __init__(self, server: Any, *arguments: Any, **options: Any) -> None:
        waiting = [channel for channel in server.active_channels.values() if not channel.requests]
        if waiting and len(server.active_channels) >= MAX_CONNECTIONS:
            min(waiting, key=lambda channel: channel.last_activity).handle_close()
        super().__init__(server, *arguments, **options)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Pick another --port.") from None


def create_server(app: flask.Flask, listener: socket.socket) -> Any:
    server = waitress.create_server(
        app,
        sockets=[listener],
        threads=THREADS,
        ident="shardline",
        connection_limit=MAX_CONNECTIONS + 10,  # Reached only if all of them wait for an answer.
        channel_timeout=IDLE_SECONDS,
        asyncore_use_poll=True,
        max_request_body_size=8 * MAX_BODY_BYTES,  # Up to here, the refusal is the app's own, in JSON.
        outbuf_high_watermark=2**31,  # An answer waits on disk for a slow reader, and no thread waits with it.
    )
    server.channel_class = _Connection
    return server
