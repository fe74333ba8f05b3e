"""What a seed's cluster and workloads make use of."""

from enum import Enum


class Feature(Enum):
    TREE = "queues under a parent"
    GUARANTEES = "guarantees"
    TOPOLOGY = "HyperNodes and topology limits"
    NODE_GROUPS = "node groups"
    MODELS = "limits by GPU model"
    CARDS = "shared cards"
    VGPU = "virtual GPUs"
    RULES = "affinity, spread, selectors and host ports"
    VOLUMES = "volumes"
    QUOTA = "a ResourceQuota"
    BUDGET = "a PodDisruptionBudget"
    CRON = "a CronJob"
    DEPENDS_ON = "tasks with dependsOn"
    OWNERS = "Deployments, StatefulSets and batch/v1 Jobs"
    OTHERS = "another scheduler"


def random_features(rng):
    """A few for each seed, so that it is cheap and one feature seldom stalls all its work."""
    chance = rng.choice([0.1, 0.2, 0.35])
    return [feature for feature in Feature if rng.random() < chance]
