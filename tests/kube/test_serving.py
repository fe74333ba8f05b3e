"""The probes and metrics, which have no authentication."""

import asyncio

import pytest

from lahar.sandbox.process import LOOPBACK, free_port
from lahar.web.server import Address, application, serving


@pytest.mark.parametrize(("method", "status"), [("GET", b"200"), ("POST", b"405")])
def test_a_body_is_not_waited_for(method, status):
    async def ask():
        address = Address(LOOPBACK, free_port())
        async with serving(application(lambda: None, lambda: None), address):
            reader, writer = await asyncio.open_connection(*address)
            head = f"{method} /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: {1 << 40}\r\n\r\n"
            writer.write(head.encode())
            answer = await asyncio.wait_for(reader.readline(), 10)
            writer.close()
            await asyncio.sleep(0.01)  # for the server to see that
            return answer

    assert asyncio.run(ask()).split()[1] == status
