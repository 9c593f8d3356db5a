"""openpi's own client, against a server that unpacks the observation, checks nothing and answers at once."""

import asyncio
import logging
import sys

from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from turn import CHUNK, STATE, start_server, take_turns
from websockets.asyncio import server


def serve(port: int) -> None:
    """On asyncio and without compression, as openpi's own server is."""

    async def answer(connection: server.ServerConnection) -> None:
        pack = msgpack_numpy.Packer().pack
        await connection.send(pack({}))
        async for message in connection:
            msgpack_numpy.unpackb(message)
            await connection.send(pack({"actions": CHUNK}))

    async def listen() -> None:
        async with server.serve(answer, "127.0.0.1", port, compression=None, max_size=None) as listening:
            await listening.serve_forever()

    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # the look at its port is no handshake
    asyncio.run(listen())


if __name__ == "__main__":
    start_server(serve, port := int(sys.argv[1]))
    client = WebsocketClientPolicy("127.0.0.1", port)
    take_turns(lambda _, frames: client.infer({"state": STATE, **frames}))
