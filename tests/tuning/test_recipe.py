"""The manifests of the Dask cluster that the manual gives."""

from pathlib import Path

import yaml

RECIPE = Path(__file__).parents[2] / "examples" / "dask" / "cluster.yaml"


def test_an_api_server_takes_them(bare_cluster):
    # A dry run creates no namespace to put the others in.
    text = RECIPE.read_text().replace("namespace: lahar-tune", "namespace: default")

    done = bare_cluster.kubectl("create", "--dry-run=server", "-o=name", "-f", "-", stdin=text)

    assert len(done.stdout.split()) == len(list(yaml.safe_load_all(text)))
