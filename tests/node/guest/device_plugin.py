"""A device plugin that offers two GPUs which do not exist, and tells a container which it has.

It speaks v1beta1 of the kubelet's gRPC API. Each field that it uses is a short string or message.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

FOLDER = "unix:///var/lib/kubelet/device-plugins"
SOCKET = "gpus.sock"
DEVICES = [f"{os.environ['NODE']}-gpu-{index}".encode() for index in range(2)]


def field(number, value):
    assert len(value) < 128, "a longer length takes more than one byte"
    return bytes([number << 3 | 2, len(value)]) + value


def values(message):
    """The values of a message whose fields are all one repeated field."""
    while message:
        end = 2 + message[1]
        yield message[2:end]
        message = message[end:]


def list_and_watch(request, context):
    yield b"".join(field(1, field(1, device) + field(2, b"Healthy")) for device in DEVICES)
    threading.Event().wait()


def allocate(request, context):
    def environment(devices):
        return field(1, field(1, b"NVIDIA_VISIBLE_DEVICES") + field(2, b",".join(sorted(devices))))

    return b"".join(field(1, environment(values(container))) for container in values(request))


def main():
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    server.add_insecure_port(f"{FOLDER}/{SOCKET}")
    server.start()
    kubelet = grpc.insecure_channel(
        f"{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")]
    )
    request = field(1, b"v1beta1") + field(2, SOCKET.encode()) + field(3, b"nvidia.com/gpu")
    kubelet.unary_unary("/v1beta1.Registration/Register")(request, wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
