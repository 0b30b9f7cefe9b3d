"""The race check between calls, against a plain model of the programming guide's rules."""

import random

import pytest

from fuzz.cuda_calls import SCRATCH, SERVED, Program
from gputool_core.cuda_runs.session import new_session
from gputool_core.cuda_runs.stand_ins.exports import EXPORTS
from support.cuda_programs import findings_of

NUMBERS = {EXPORTS[number].name: number for number in SERVED}
LEGACY, BLOCKING, NON_BLOCKING = [0], [1, 2], [3, 4]


class Model:
    """For each stream, each event and the host, the set of all fills that are known to be done."""

    def __init__(self):
        self.streams, self.events, self.host = [set() for _ in range(5)], {}, set()
        self.fills, self.has_race = [], False

    def enter(self, stream):
        implied = BLOCKING if stream in LEGACY else LEGACY if stream in BLOCKING else []
        self.streams[stream].update(self.host, *(self.streams[other] for other in implied))
        return self.streams[stream]

    def fill(self, stream, span):
        done = self.enter(stream)
        self.has_race |= any(n not in done and span & old for n, old in enumerate(self.fills))
        done.add(len(self.fills))
        self.fills.append(span)


@pytest.mark.parametrize("seed", range(100))
def test_a_race_is_reported_at_just_the_call_that_makes_one(seed):
    rng, session, model = random.Random(seed), new_session(), Model()
    program = Program(session, rng)

    def call(name, *arguments):
        assert program.call(NUMBERS[name], arguments) == 0

    def made(name, *arguments):
        call(name, SCRATCH, *arguments)
        return program.process.host.read_words(SCRATCH, 1)[0]

    memory, events = made("cudaMalloc", 8), [made("cudaEventCreate") for _ in range(2)]
    streams = [0, *(made("cudaStreamCreateWithFlags", flags) for flags in (0, 0, 1, 1))]
    while not model.has_race and len(model.fills) < 30:
        stream, event, step = rng.randrange(5), rng.randrange(2), rng.randrange(12)
        if step < 3:
            start, size = rng.randrange(7), rng.randint(1, 2)
            call("cudaMemsetAsync", memory + start, 0, size, streams[stream])
            model.fill(stream, set(range(start, start + size)))
        elif step < 6:
            call("cudaEventRecord", events[event], streams[stream])
            model.events[event] = set(model.enter(stream))
        elif step < 9:
            call("cudaStreamWaitEvent", streams[stream], events[event])
            if event in model.events:
                model.enter(stream).update(model.events[event])
        elif step == 9:
            call("cudaEventSynchronize", events[event])
            model.host |= model.events.get(event, set())
        elif step == 10:
            call("cudaStreamSynchronize", streams[stream])
            model.host |= model.enter(stream)
        elif not stream:
            call("cudaDeviceSynchronize")
            model.host.update(range(len(model.fills)))
        assert {finding.kind for finding in findings_of(session)} == set(["race"] * model.has_race)
    program.process.end()
    program.lifeline.close()
