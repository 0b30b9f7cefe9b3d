"""A stress run as JSON."""

from collections.abc import Sequence

from gputool_core.ring.stress.outcome import Outcome

PERCENTILES = {"p50": 50, "p99": 99, "p999": 99.9, "max": 100}


def as_json(outcome: Outcome, failures: Sequence[str]) -> dict[str, object]:
    plan, latency = outcome.plan, outcome.latency
    return {
        "passed": not failures,
        "failures": list(failures),
        "sent": outcome.sent,
        "received": outcome.received,
        **outcome.defects,
        "seconds": outcome.seconds,
        "messages_per_second": outcome.messages_per_second,
        "bytes_per_second": outcome.bytes_per_second,
        "latency_ns": {
            name: latency and latency.percentile(percent) for name, percent in PERCENTILES.items()
        },
        "histogram": [
            {"from_ns": bucket.least_ns, "to_ns": bucket.most_ns, "count": bucket.count}
            for bucket in (latency.by_doubling() if latency else [])
        ],
        "pinning": "none" if outcome.pin_reason else "locked",
        "pinning_reason": outcome.pin_reason,
        "faults_injected": outcome.faults_injected,
        "peer_dead_ns": outcome.slowest_notice_ns,
        "cpu_seconds": outcome.cpu_seconds,
        "load_average": outcome.load_average,
        "seed": plan.seed,
        "size": outcome.ring_size,
        "message_size": list(plan.message_sizes),
        "producers": plan.producers,
        "mode": plan.mode,
        "api": plan.api,
        "wait": plan.wait,
        "fault": plan.fault,
        "role": plan.role,
    }
