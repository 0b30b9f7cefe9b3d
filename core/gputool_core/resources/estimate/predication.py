"""Turns short branches into guards, as ptxas does. The blocks grow, and so does their freedom."""

from gputool_core.resources.estimate.flow import Block
from gputool_core.resources.estimate.operations import ACROSS_THREADS, CALLS, GLOBAL_LOADS, Kind

# In operations. ptxas guards more of them when that lets it issue a load early.
_LONGEST_ARM, _LONGEST_LOADING_ARM = 10, 14
_NEVER_GUARDED = CALLS | ACROSS_THREADS | {Kind.INTEGER_DIVISION}
_DEEPEST_NESTING = 3


def predicate(blocks: list[Block]) -> list[Block]:
    """Return the blocks that remain. Their live words must be known, and stay true."""
    for _ in range(_DEEPEST_NESTING):
        for block in blocks:
            while block.entries and (_join_next(block) or _join_arms(block)):
                pass
        blocks = [block for block in blocks if block.entries]
    return blocks


def _join_next(head: Block) -> bool:
    if len(head.successors) != 1 or (following := head.successors[0]).entries != 1:
        return False
    head.operations += following.operations
    head.successors, head.branch_test = following.successors, following.branch_test
    head.live_out, following.entries = following.live_out, 0
    return True


def _join_arms(head: Block) -> bool:
    if len(head.successors) != 2 or not head.branch_test:
        return False
    arms = [arm for arm in head.successors if _is_short_arm(arm)]
    if len(arms) == 2 and arms[0].successors == arms[1].successors:
        survivors = [arms[1].live_in, arms[0].live_out]
    else:
        arms = [arm for arm in arms if arm.successors[0] in head.successors][:1]
        survivors = [arm.successors[0].live_in for arm in arms]
    for arm, words in zip(arms, survivors, strict=True):
        for operation in arm.operations:
            # Where the guard is false, the other path's value must outlast this write.
            operation.reads += tuple(words.intersection(operation.writes))
            operation.tests += head.branch_test
        head.operations += arm.operations
        head.successors, head.live_out, arm.entries = arm.successors, arm.live_out, 0
    if arms:
        head.successors[0].entries -= 1
    return bool(arms)


def _is_short_arm(block: Block) -> bool:
    if block.entries != 1 or len(block.successors) != 1:
        return False
    kinds = [operation.kind for operation in block.operations if operation.kind is not Kind.COPY]
    longest = _LONGEST_ARM if GLOBAL_LOADS.isdisjoint(kinds) else _LONGEST_LOADING_ARM
    return len(kinds) <= longest and _NEVER_GUARDED.isdisjoint(kinds)
