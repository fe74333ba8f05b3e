"""The model of a node's GPUs, as its labels tell it."""

from collections.abc import Mapping, Sequence

MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "accelerator",
)


def model_of(labels: Mapping[str, str], keys: Sequence[str] = MODEL_LABELS) -> str:
    """The value of the first of `keys` that the node has, else the empty string."""
    return next(filter(None, map(labels.get, keys)), "")
