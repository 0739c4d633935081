"""A WebSocket server that greets with its name, and a client that prints each greeting and reconnects.

websocket_app.py serve HOST:PORT NAME
websocket_app.py follow HOST:PORT COUNT
"""

import asyncio
import sys

import websockets


async def serve(address, name):
    async def greet(socket, *_):
        await socket.send(name)
        await socket.wait_closed()

    async with websockets.serve(greet, *address.split(":")):
        await asyncio.Future()


async def follow(address, count):
    async def one():
        while True:
            async with websockets.connect(f"ws://{address}/") as socket:
                print(await socket.recv(), flush=True)
                await socket.wait_closed()

    await asyncio.gather(*(one() for _ in range(int(count))))


asyncio.run({"serve": serve, "follow": follow}[sys.argv[1]](*sys.argv[2:]))
