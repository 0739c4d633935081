"""A gRPC server whose endless stream begins with its name, and a client that prints that and subscribes again.

grpc_app.py serve HOST:PORT NAME
grpc_app.py follow HOST:PORT COUNT
"""

import asyncio
import contextlib
import sys

import grpc


async def serve(address, name):
    async def watch(_request, _context):
        yield name.encode()
        await asyncio.Future()

    server = grpc.aio.server()
    handlers = {"Watch": grpc.unary_stream_rpc_method_handler(watch)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Feed", handlers)])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


async def follow(address, count):
    watch = grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]).unary_stream("/Feed/Watch")

    async def one():
        while True:
            with contextlib.suppress(grpc.RpcError, asyncio.CancelledError):
                async for name in watch(b""):
                    print(name.decode(), flush=True)

    await asyncio.gather(*(one() for _ in range(int(count))))


asyncio.run({"serve": serve, "follow": follow}[sys.argv[1]](*sys.argv[2:]))
