"""`lahar queue share`."""

from typing import TYPE_CHECKING

from lahar.api.errors import InputError
from lahar.cli.connection import Output, on_cluster
from lahar.cli.printing import print_data, print_table
from lahar.cli.snapshot import SchedulerConfigMap, dry_run_of

if TYPE_CHECKING:
    from lahar.kube.client import Client


@on_cluster
async def share(
    client: "Client", output: Output = None, scheduler_configmap: SchedulerConfigMap = None
) -> None:
    """Show each queue's and user's share and past use. The highest factor goes first."""
    dry_run = await dry_run_of(client, scheduler_configmap, "volcano")
    if dry_run.options.config.plugin("fairshare") is None:
        raise InputError(
            "no past use is counted, as the scheduler's configuration lacks the plugin fairshare; "
            "`lahar queue tree` shows the present use"
        )
    rows = list(dry_run.state.share_rows())
    if output:
        from msgspec.structs import asdict

        print_data([asdict(row) for row in rows], output)
        return
    print_table(
        ["Queue", "Account", "Resource", "Allocated", "Share", "UsedHours", "UsedPart", "Factor"],
        (
            [
                *("  " * row.depth + row.queue, row.account, row.resource, f"{row.allocated:g}"),
                *(f"{each:.3f}" for each in (row.share, row.use, row.part, row.factor)),
            ]
            for row in rows
        ),
    )
