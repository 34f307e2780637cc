"""The faults by name, for each kind of cluster."""

from functools import partial

from tests.faults import cluster_faults, instance_faults
from tests.faults.fault_injection import COMMIT_STEPS

ON_ANY_CLUSTER = {
    **{f"kill-{step}": partial(instance_faults.kill_at, step) for step in COMMIT_STEPS},
    **{
        f"zombie-{step}": partial(instance_faults.suspend_at, step)
        for step in ("sealed", "sent", "offsets-sent")
    },
    "join-during-restore": instance_faults.join_during_restore,
    "leave-during-restore": instance_faults.leave_during_restore,
}
ON_ONE_BROKER = {
    **ON_ANY_CLUSTER,
    "broker-restart": cluster_faults.restart_broker,
    **{
        f"{how}-during-outage": partial(cluster_faults.end_instance_during_outage, how)
        for how in ("kill", "stop")
    },
    "cut-connections": cluster_faults.cut_connections,
    "isolated": cluster_faults.isolate,
    **{
        f"lost-response-{request}": partial(cluster_faults.drop_response, request)
        for request in cluster_faults.API_KEYS
    },
    "empty-fetches": cluster_faults.send_empty_fetches,
    **{
        f"quota-{kind}": partial(cluster_faults.apply_quota, kind) for kind in cluster_faults.QUOTAS
    },
    "foreign-transaction": cluster_faults.hold_foreign_transaction,
    "deleted-state": instance_faults.delete_state,
    "deleted-state-in-use": instance_faults.delete_state_in_use,
    **{
        f"corrupt-{kind}": partial(instance_faults.corrupt_state, kind)
        for kind in instance_faults.CORRUPTIONS
    },
    "full-disk": instance_faults.fill_disk,
    "changelog-ends-in-markers": instance_faults.end_changelog_in_markers,
    "outlived-tombstones": instance_faults.outlive_tombstones,
    "expired-offsets": instance_faults.expire_offsets,
}
ON_REPLICATED_TOPICS = {"leader-loss": cluster_faults.lose_leader}
ON_UNDER_REPLICATED_TOPICS = {
    **{
        f"lost-markers-{how}": partial(cluster_faults.lose_markers, how)
        for how in ("commit", "kill", "stop")
    },
    "unclean-election": cluster_faults.elect_unclean_leader,
}
FAULTS = ON_ONE_BROKER | ON_REPLICATED_TOPICS | ON_UNDER_REPLICATED_TOPICS
