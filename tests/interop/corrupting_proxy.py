"""A TCP proxy that flips one bit of selftest data. Arguments: ADDRESS FROM_PORT TO_PORT."""

import asyncio
import sys

PATTERN = bytes.fromhex("b3eeb2eeb1eeb0ee") * 8
corrupted = asyncio.Event()


async def forward_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := bytearray(await reader.read(65536)):
        if not corrupted.is_set() and (start := chunk.find(PATTERN)) >= 0:
            chunk[start + len(PATTERN) // 2] ^= 1
            corrupted.set()
        writer.write(chunk)
        await writer.drain()
    writer.close()


async def main(address: str, from_port: int, to_port: int) -> None:
    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The outgoing source port must be privileged, so reuse the client's port number.
        source = address, writer.get_extra_info("peername")[1]
        upstream_reader, upstream_writer = await asyncio.open_connection(
            address, to_port, local_addr=source)
        await asyncio.gather(forward_stream(reader, upstream_writer),
                             forward_stream(upstream_reader, writer))

    server = await asyncio.start_server(handle_connection, address, from_port)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
