"""Surveys how a function uses its registers, which decides the instructions that fold away."""

from bisect import bisect
from collections import defaultdict
from itertools import accumulate

from gputool_core.ptx.syntax import Body, Variable
from gputool_core.resources.estimate.flow import Block


class Uses:
    """Places count the instructions in the blocks' order, which nvcc's layout may not follow."""

    def __init__(self, body: Body, blocks: list[Block]) -> None:
        self.results: list[list[Variable]] = []  # By place.
        self.as_value: set[Variable | str] = set()  # Other than as an address.
        self.not_only_added: set[Variable | str] = set()
        self._last_mention: dict[Variable | str, int] = {}
        self._writes: dict[Variable, list[int]] = defaultdict(list)
        self._block_ends = list(accumulate(len(block.span) for block in blocks))
        in_order = (body.instructions[index] for block in blocks for index in block.span)
        for place, instruction in enumerate(in_order):
            results = [item for item in instruction.results if isinstance(item, Variable)]
            self.results.append(results)
            for register in results:
                self._writes[register].append(place)
            for operand in instruction.operands[bool(results) :]:
                for item in operand:
                    self._last_mention[item] = place
                if operand and operand[0] != "[":
                    self.as_value.update(operand)
                if instruction.opcode != "add":
                    self.not_only_added.update(operand)
        self.rewritten = [result for result, places in self._writes.items() if len(places) > 1]

    def overwriting(self, place: int, source: Variable) -> int | None:
        """Where this block next writes `source`, if this place's results are read after that."""
        writes = self._writes[source]
        if (following := bisect(writes, place)) == len(writes):
            return None
        last_use = max(self._last_mention.get(result, place) for result in self.results[place])
        block_end = self._block_ends[bisect(self._block_ends, place)]
        return writes[following] if writes[following] < min(last_use, block_end) else None
