"""A stress run as JSON."""

from collections.abc import Sequence

from gputool_core.ringbuf_stress.result import StressResult

_PERCENTILES = {"p50": 50, "p99": 99, "p999": 99.9, "max": 100}


def latencies(result: StressResult) -> dict[str, int | None]:
    latency = result.latency
    return {name: latency.percentile(at) if latency else None for name, at in _PERCENTILES.items()}


def as_json(result: StressResult, failures: Sequence[str]) -> dict[str, object]:
    plan, latency = result.plan, result.latency
    return {
        "passed": not failures,
        "failures": list(failures),
        "sent": result.sent,
        "received": result.received,
        **result.defects,
        "seconds": result.seconds,
        "messages_per_second": result.messages_per_second,
        "bytes_per_second": result.bytes_per_second,
        "latency_ns": latencies(result),
        "histogram": [
            {"from_ns": bucket.least_ns, "to_ns": bucket.most_ns, "count": bucket.count}
            for bucket in (latency.by_doubling() if latency else [])
        ],
        "pinning": "none" if result.pin_reason else "locked",
        "pinning_reason": result.pin_reason,
        "can_share": result.why_not_shared is None,
        "can_share_reason": result.why_not_shared,
        "faults_injected": result.faults_injected,
        "peer_dead_ns": result.slowest_notice_ns,
        "cpu_seconds": result.cpu_seconds,
        "load_average": result.load_average,
        "kernel_instructions": result.kernel_instructions,
        "seed": plan.seed,
        "size": result.ring_size,
        "message_size": list(plan.message_sizes),
        "producers": plan.producers,
        "mode": plan.mode,
        "api": plan.api,
        "wait": plan.wait,
        "fault": plan.fault,
        "role": plan.role,
    }
