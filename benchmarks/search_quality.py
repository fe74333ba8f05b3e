"""How often the search for room misses a plan that exists, or finds a dearer one.

    python -m benchmarks.search_quality [--contests N] [--json]

A gang of one to three pods preempts on a random small cluster, with affinity, spread, host ports
and shared cards. A brute force that shares none of the engine's filters tries every set of victims,
and every order and place of the gang's pods. Plans compare by top priority, priority sum, victims
and gangs broken. Only contests that some eviction could win are counted. The engine itself tries
every set where there are at most 512, so larger clusters, where it cannot, are reported apart.
"""

import argparse
import json
from collections import Counter
from itertools import count

from tests.scheduler.properties.brute_force import cheapest_victims, cost, victim_sets
from tests.scheduler.properties.contests import CLAIMANT, preemption

# The fewest and most victim sets, and the nodes and jobs that tend to give so many.
SIZES = {
    "up to 512 victim sets": (range(513), (1, 3), (2, 6)),
    "513 to 4,096 victim sets": (range(513, 4097), (3, 4), (6, 9)),
}
CRITERIA = ("top priority", "priority sum", "victims", "gangs broken")
OUTCOMES = ("cheapest", "missed", *(f"dearer in {each}" for each in CRITERIA))


def measure(size: str, contests: int) -> dict[str, int]:
    sets, nodes, jobs = SIZES[size]
    outcomes: Counter[str] = Counter()
    seeds = count()
    while outcomes.total() < contests:
        seed = next(seeds)
        (before, victims, started), allowed = preemption(seed, nodes=nodes, jobs=jobs)
        if (started and not victims) or victim_sets(before, CLAIMANT) not in sets:
            continue
        best = cheapest_victims(before, CLAIMANT, allowed)
        if victims and not (started and best and cost(before, best) <= cost(before, victims)):
            raise SystemExit(f"seed {seed}: the engine evicted in vain, or beat the brute force")
        if best is None:
            continue
        pairs = zip(CRITERIA, cost(before, victims), cost(before, best), strict=True)
        worse = next((f"dearer in {name}" for name, ours, least in pairs if ours != least), None)
        outcomes[(worse or "cheapest") if started else "missed"] += 1
    return {outcome: outcomes[outcome] for outcome in OUTCOMES}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--contests", type=int, default=300, help="for each size")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = {size: measure(size, options.contests) for size in SIZES}
    if options.json:
        print(json.dumps(results, indent=2))
        return
    for size, outcomes in results.items():
        print(f"{size}, {options.contests} contests")
        for outcome, number in outcomes.items():
            print(f"  {outcome:<24}{number:>5}  {number / max(options.contests, 1):6.1%}")


if __name__ == "__main__":
    main()
