"""`lahar crds`."""

from lahar.cli.printing import print_yaml


def crds() -> None:
    """Print the CustomResourceDefinitions, for `kubectl apply -f -`."""
    from lahar.api import crds

    print_yaml(*crds.crds())
