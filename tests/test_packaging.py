"""An installed Lahar has only what the wheel holds."""

import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_of_the_package_and_the_command(tmp_path):
    (built,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    source = ROOT / "src"
    files = {
        file.relative_to(source).as_posix()
        for file in (source / "lahar").rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(built) as wheel:
        held = set(wheel.namelist())
        (entry_points,) = (name for name in held if name.endswith("/entry_points.txt"))
        assert b"lahar = lahar.cli.app:main" in wheel.read(entry_points)
    assert "lahar/pages/templates/report.js" in files
    assert {name for name in held if ".dist-info/" not in name} == files
