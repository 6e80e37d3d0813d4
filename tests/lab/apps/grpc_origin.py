"""A gRPC server that quotes the key it is given, and compresses. Arguments: ADDRESS KEY CERT."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]


def key(context: Any) -> str:
    return str(dict(context.invocation_metadata())["x-api-key"])


def unary(request: bytes, context: Any) -> bytes:
    context.set_trailing_metadata([("x-seen", key(context)), ("x-bin", key(context).encode())])
    # Reversed, it shows what arrived without being masked.
    return request + f"{key(context)} {key(context)[::-1]}".encode()


def chat(requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
    yield from requests
    context.abort(grpc.StatusCode.NOT_FOUND, f"no more for {key(context)}")


if __name__ == "__main__":
    address, *files = sys.argv[1:]
    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
    }
    handlers = [grpc.method_handlers_generic_handler("lab.Echo", methods)]
    server = grpc.server(ThreadPoolExecutor(8), handlers, compression=grpc.Compression.Gzip)
    identity = tuple(Path(file).read_bytes() for file in files)
    server.add_secure_port(f"{address}:443", grpc.ssl_server_credentials([identity]))
    server.start()
    print("ready", flush=True)
    sys.stdin.read()
