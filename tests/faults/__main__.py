"""Run many fault seeds, or replay one with a log of all that happens in it."""

import argparse
import json
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from lahar.api.scheduling import PodGroup
from tests.faults.trial import Trial, replay_command


def attempt(seed):
    """Counts of faults and decisions, the CPU time taken, and what went wrong if anything."""
    started, trial, failure = time.process_time(), Trial(seed), None
    try:
        trial.run()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next(frame for frame in reversed(frames) if frame.name != "require")
        failure = f"{type(error).__name__} in {place.name} at {trial.clock.elapsed:g}s: {error}"
    return (
        sum((link.counts for link in trial.links), trial.user.counts),
        time.process_time() - started,
        failure,
    )


def run(seeds, workers):
    counts, seconds, failures = Counter(), 0, 0
    with ProcessPoolExecutor(workers) as pool:
        outcomes = pool.map(attempt, seeds, chunksize=10)
        for seed, (more, took, failure) in zip(seeds, outcomes, strict=True):
            counts, seconds = counts + more, seconds + took
            if failure:
                failures += 1
                print(f"{replay_command(seed)}  # {failure}", flush=True)
    print(
        f"{failures} of {len(seeds)} seeds failed; {1000 * seconds / len(seeds):.0f} ms of CPU each"
    )
    print("In all:", ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return failures


def replay(seed):
    trial = Trial(seed, log=print)
    print("With", ", ".join(each.value for each in trial.features) or "plain pods only")
    print(*map(json.dumps, (*trial.objects, *trial.submissions)), trial.config, sep="\n")
    print(*(link.weather for link in trial.links), sep="\n")
    try:
        trial.run()
    finally:
        for key in trial.store.table(PodGroup):
            print(f"{key}: {trial.scheduler.decider.reason(key, trial.clock.now)}")


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--workers", type=int, help="processes; by default, one for each core")
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.replay is not None:
        replay(options.replay)
    elif options.seeds < 1:
        parser.error("--seeds must be at least 1")
    elif run(range(options.first, options.first + options.seeds), options.workers):
        sys.exit(1)


if __name__ == "__main__":
    main()
