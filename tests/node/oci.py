"""Writes a folder as an image of one uncompressed layer, in OCI's layout."""

import hashlib
import json

from tests.node.debian import run

_TYPE = "application/vnd.oci.image"


def write_image(layout, name, root, **config):
    """`config` has the fields of the image's runtime configuration, such as Cmd."""
    blobs = layout / "blobs/sha256"
    blobs.mkdir(parents=True)
    new = blobs / "new"

    def keep(media_type):
        with new.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        size = new.rename(blobs / digest).stat().st_size
        return {"mediaType": f"{_TYPE}.{media_type}", "digest": f"sha256:{digest}", "size": size}

    def keep_json(media_type, value):
        new.write_text(json.dumps(value))
        return keep(f"{media_type}.v1+json")

    run("tar", "-cf", new, "--owner=0", "--group=0", "--numeric-owner", "-C", root, ".")
    layer = keep("layer.v1.tar")
    image = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"], **config},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        "history": [{"created_by": "tar"}],
    }
    contents = {"schemaVersion": 2, "config": keep_json("config", image), "layers": [layer]}
    manifest = keep_json("manifest", contents)
    manifest["annotations"] = {"io.containerd.image.name": name}
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
