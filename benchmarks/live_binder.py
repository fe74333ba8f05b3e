"""The ceiling that the API server sets: binds pods round robin, with no checks and no Events."""

import asyncio
import itertools
import sys
from pathlib import Path

import uvloop

from lahar.api.core import Node
from lahar.api.meta import Model, Object, Ref
from lahar.api.pod import Pod
from lahar.api.writes import Bind
from lahar.kube.client import connect
from lahar.kube.informer import Informer
from lahar.kube.sender import Sender
from lahar.kube.writer import URGENT_SLOTS


class _Spec(Model, frozen=True):
    node_name: str = ""


class BarePod(Object, frozen=True):
    resource = Pod.resource
    spec: _Spec = _Spec()


async def main(kubeconfig: Path) -> None:
    pending: asyncio.Queue[Ref] = asyncio.Queue()

    def changed(pod: Object, gone: bool) -> None:
        if not gone:
            pending.put_nowait(pod.ref)

    async with connect(kubeconfig) as client:
        listed = await client.items(Node.resource)
        nodes = itertools.cycle([node["metadata"]["name"] for node in listed])
        del listed
        pods, sender = Informer(client, BarePod, changed, fields="spec.nodeName="), Sender(client)

        async def bind() -> None:
            await pods.synced.wait()
            while True:
                await sender.send(Bind(await pending.get(), next(nodes)))

        await asyncio.gather(pods.run(), *(bind() for _ in range(URGENT_SLOTS)))


if __name__ == "__main__":
    uvloop.run(main(Path(sys.argv[1])))
