"""Fuzz one parser with atheris: `python tests/fuzz/run.py TARGET [SECONDS]`.

It goes on after a fault, and keeps one input for each place that raised under build/fuzz/TARGET/.
An input that takes too long or too much memory ends the run, and is kept there too.
"""

import sys
import traceback
from pathlib import Path

import atheris

# numba cannot compile instrumented bytecode, so the ring's kernels give no coverage.
COMPILED = [
    f"gputool_core.ring.{name}"
    for name in ("atomics", "lanes", "fastcalls", "waiting", "zero_copy")
]

with atheris.instrument_imports(include=["gputool_core"], exclude=COMPILED):
    import targets

    for seed_target in targets.TARGETS.values():  # Many modules are imported on first use.
        seed_target.survives(seed_target.seeds()[0])


def main(name, seconds="120"):
    target, folder = targets.TARGETS[name], targets.ROOT / "build" / "fuzz" / name
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed{number}").write_bytes(seed)
    seen = set()

    def try_one(data):
        try:
            target.survives(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"fault-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if fault not in seen:
                seen.add(fault)
                (folder / fault).write_bytes(data)
                traceback.print_exc(limit=-4)

    options = {
        "max_total_time": seconds,
        "max_len": targets.LARGEST_SEED,
        "timeout": 15,
        "rss_limit_mb": 1024,
        "artifact_prefix": f"{folder}/",
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    atheris.Setup([sys.argv[0], str(corpus), *flags], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    if sys.argv[1:2] not in ([name] for name in targets.TARGETS):
        sys.exit(f"{__doc__}\nTargets: {', '.join(targets.TARGETS)}")
    main(*sys.argv[1:])
