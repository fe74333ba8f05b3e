"""Builders for MIG cards, Ascend chips and the ConfigMap that describes them."""

import json

import yaml

from tests.builders import config, manifest, node, plugin

GEOMETRIES = "kube-system/volcano-vgpu-device-config"
CARDS = "volcano.sh/node-vgpu-register"
CHIP = "huawei.com/Ascend310P"
CHIPS = "hami.io/node-register-Ascend310P"
GROUPS = {"mixed": [(12000, 1), (6000, 2)], "halves": [(12000, 2)], "whole": [(24000, 1)]}
"""The memory and count of each profile."""


def sharing(actions="enqueue, allocate", *more, **arguments):
    arguments = {"VGPUEnable": True, "AscendHAMiVNPUEnable": True} | arguments
    deviceshare = plugin("deviceshare", {f"deviceshare.{k}": v for k, v in arguments.items()})
    first = ["priority", plugin("gang", enablePreemptable=False, enableReclaimable=False)]
    return config(actions, first, ["predicates", deviceshare, *more])


def vnpu(word="Ascend310P", templates=(3072, 6144, 12288)):
    return {
        "commonWord": word,
        "resourceName": f"huawei.com/{word}",
        "resourceMemoryName": f"huawei.com/{word}-memory",
        "memoryAllocatable": 21527,
        "memoryCapacity": 24576,
        "templates": [{"name": f"t{memory}", "memory": memory} for memory in templates],
    }


def geometries(groups=GROUPS, *, factor=1, vnpus=None, name=GEOMETRIES, text=None, **meta):
    allowed = [
        {"group": group, "geometries": [{"name": "p", "memory": m, "count": n} for m, n in parts]}
        for group, parts in groups.items()
    ]
    known = [{"models": ["A30"], "allowedGeometries": allowed}]
    nvidia = {"gpuMemoryFactor": factor, "knownMigGeometries": known}
    text = text or yaml.safe_dump({"nvidia": nvidia, "vnpus": vnpus or [vnpu()]})
    return manifest("v1", "ConfigMap", name, data={"device-config.yaml": text}, **meta)


def cards(*uuids, mode="mig", model="A30", memory=24000):
    return "".join(f"{uuid},10,{memory},NVIDIA-{model},true,{mode}:" for uuid in uuids)


def card_node(name, registered):
    size = vgpu(10**6, number=100, cores=1000)
    return node(name, resources=size, annotations={CARDS: registered})


def vgpu(memory, number=1, cores=0):
    amounts = {"number": number, "memory": memory, "cores": cores}
    return {f"volcano.sh/vgpu-{name}": amount for name, amount in amounts.items()}


def chip(name, **fields):
    return {"id": name, "count": 7, "devmem": 21527, "devcore": 8, "health": True} | fields


def chip_node(name, *chips, word="Ascend310P", annotations=None):
    listed = [chip(each) if isinstance(each, str) else each for each in chips]
    registered = json.dumps([{"index": n} | each for n, each in enumerate(listed)])
    marks = {f"hami.io/node-register-{word}": registered} | (annotations or {})
    return node(name, resources={f"huawei.com/{word}": 7 * len(chips)}, annotations=marks)


def npu(memory=0, chips=1, cores=0, word="Ascend310P"):
    name = f"huawei.com/{word}"
    return {name: chips, f"{name}-memory": memory, f"{name}-core": cores}
