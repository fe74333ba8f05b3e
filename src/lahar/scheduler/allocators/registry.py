"""The allocators that every scheduler has."""

from lahar.scheduler.allocators.ascend.allocator import Ascend
from lahar.scheduler.allocators.devices.allocator import Devices
from lahar.scheduler.allocators.gpus.allocator import Gpus
from lahar.scheduler.allocators.numa.allocator import NumaCpus
from lahar.scheduler.allocators.volumes.allocator import Volumes
from lahar.scheduler.framework.allocator import AnyAllocator

ALLOCATORS: list[type[AnyAllocator]] = [Gpus, Ascend, Devices, Volumes, NumaCpus]
"""In the order in which they choose for a pod."""
