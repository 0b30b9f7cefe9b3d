"""Keeps loaded vectors of bytes and shorts packed for as long as ptxas usually does.

Instructions can read half a word, and a vector store takes whole ones. Any other use of a byte
needs it unpacked: at its first use if the way there is straight, and otherwise at once.
"""

from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

from gputool_core.resources.estimate.flow import Block
from gputool_core.resources.estimate.lowering import Origins
from gputool_core.resources.estimate.operations import Kind, Operation

_BYTES_PER_WORD = 4


class Packing(NamedTuple):
    """ptxas may choose otherwise for any of these words, so the range widens both ways."""

    saved: dict[int, int]  # For each packed word, the further ones that its elements would fill.
    unpacked: set[int]

    def margin_above(self, live: set[int]) -> int:
        return sum(self.saved.get(word, 0) for word in live)

    def margin_below(self, live: set[int]) -> int:
        return len(live & self.unpacked) * (_BYTES_PER_WORD - 1) // _BYTES_PER_WORD


class _Element(NamedTuple):
    home: Block
    load: Operation
    word: int


def pack(blocks: list[Block], origins: Origins) -> Packing:
    """Make such loads write whole words, and add the operations that unpack bytes."""
    elements = _pack_loads(blocks, origins)
    readers = _unpacked_readers(blocks, elements) if elements else {}
    if readers:
        _add_unpacking(blocks, elements, readers, origins)
    saved = {element.word: element.load.elements_per_word - 1 for element in elements.values()}
    return Packing(saved, set(readers))


def _pack_loads(blocks: list[Block], origins: Origins) -> dict[int, _Element]:
    elements = {}
    for block in blocks:
        for load in block.operations:
            if (per_word := load.elements_per_word) > 1:
                words = tuple(next(origins.new_words) for _ in load.writes[::per_word])
                for place, element in enumerate(load.writes):
                    elements[element] = _Element(block, load, words[place // per_word])
                load.writes = words
                origins.makers.update(dict.fromkeys(words, load))
    return elements


def _unpacked_readers(
    blocks: list[Block], elements: dict[int, _Element]
) -> dict[int, dict[Block, Operation]]:
    """Point what can read a packed word at it. Returns each byte's first other reader by block."""
    readers: dict[int, dict[Block, Operation]] = defaultdict(dict)
    for block in blocks:
        for operation in block.operations:
            if not (read := [word for word in operation.reads if word in elements]):
                continue
            is_vector_store = operation.spaces and not operation.writes and len(read) > 1
            packed = {}
            for element in read:
                if is_vector_store or elements[element].load.elements_per_word < _BYTES_PER_WORD:
                    packed[element] = elements[element].word
                else:
                    readers[element].setdefault(block, operation)
            operation.reads = tuple(packed.get(word, word) for word in operation.reads)
    return readers


def _add_unpacking(
    blocks: list[Block],
    elements: dict[int, _Element],
    readers: dict[int, dict[Block, Operation]],
    origins: Origins,
) -> None:
    places = {block: place for place, block in enumerate(blocks)}
    limits = _sinking_limits(places)
    before: dict[Operation, list[Operation]] = defaultdict(list)
    after: dict[Operation, list[Operation]] = defaultdict(list)
    for element, users in readers.items():
        home, load, word = elements[element]
        if load.tests:  # The unpacking shares the guard, and stays with the load.
            load.writes += (element,)
            continue
        unpacking = origins.makers[element] = Operation(Kind.INDEXING, (word,), (element,))
        first = home if home in users else next(iter(users))
        is_straight = len(users) == 1 and places[home] < places[first] < limits[home]
        if first is home or is_straight:
            before[users[first]].append(unpacking)
        else:
            after[load].append(unpacking)
    for block in blocks:
        block.operations = [
            step
            for operation in block.operations
            for step in (*before.get(operation, ()), operation, *after.get(operation, ()))
        ]


def _sinking_limits(places: dict[Block, int]) -> dict[Block, int]:
    """For each block, the next place where a loop starts or ends, or a path around it rejoins."""
    ahead = [len(places)]
    for block, place in places.items():
        for head in (
            places[successor] for successor in block.successors if places[successor] <= place
        ):
            heappush(ahead, head)
            heappush(ahead, place + 1)
    limits = {}
    for block, place in places.items():
        while ahead[0] <= place:
            heappop(ahead)
        limits[block] = ahead[0]
        for successor in block.successors:
            heappush(ahead, places[successor])
    return limits
