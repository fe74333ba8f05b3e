"""`lahar tune` on the KTH log: what it gains on the jobs that it did not see.

    python -m benchmarks.tuning TRACES [FLAG...]

TRACES has the folder kth. The flags are those of `lahar tune`, such as --workers or --dask.
The digest is of the whole result, so that two runs can be compared. It fails if the slowdown is
above 0.6 times the default's.
"""

import argparse
import hashlib
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import replays
from benchmarks.baseline import ROOT, Tree

_GOAL = 0.6


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", usage=__doc__)
    parser.add_argument("traces", type=Path)
    options, flags = parser.parse_known_args()
    with TemporaryDirectory() as folder:
        lahar = Tree(ROOT, scratch := Path(folder))
        log, config = scratch / "kth.json", scratch / "tuned.conf"
        log.write_bytes(replays.text(replays.kth(options.traces / "kth" / "KTH-SP2.swf")))
        own = ["--write", config, "--store", scratch / "store", "-o", "json"]
        output = lahar.lahar("tune", log, *own, *flags).output
        print(config.read_text())
    result = json.loads(output)
    last = result["rounds"][-1]
    figures = {trial["config"]: trial["figures"] for trial in last["trials"]}
    default, chosen = figures[0], figures[result["chosen"]]
    print(f"{len(result['configs'])} configurations; {last['stage']} of {last['jobs']:,} jobs")
    for name in default:
        print(f"| {name} | {default[name]} | {chosen[name]} |")
    ratio = chosen["slowdown"] / default["slowdown"]
    print(f"ratio {ratio:.3f}; digest {hashlib.sha256(output).hexdigest()[:16]}")
    if ratio > _GOAL or last["stage"] != "holdout":
        raise SystemExit(f"the goal is {_GOAL} on the later jobs")


if __name__ == "__main__":
    main()
