"""Where in the user's loop a call is made, read from the stack and the bytecode."""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import NamedTuple, Tuple

from featscope._engines.sources import is_users

#: Each frame's code and the offset of its running instruction, outermost first.
Stack = Tuple[Tuple[CodeType, int], ...]

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_NO_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "RETURN_", "RAISE", "RERAISE")


def current_stack() -> Stack:
    """Without this package's own frames, which depend on the way that a call takes here."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    while frame is not None:
        frames.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    frames.reverse()
    return tuple(frames)


def is_current(stack: Stack, own_frames: int) -> bool:
    """A quicker `stack == current_stack()`, given how many callers are this package's own."""
    frame: FrameType | None = sys._getframe(own_frames + 1)
    for code, offset in stack[::-1]:
        if frame is None or frame.f_lasti != offset or frame.f_code is not code:
            return False
        frame = frame.f_back
    return frame is None


def users_call(stack: Stack) -> tuple[CodeType, int] | None:
    return next((frame for frame in reversed(stack) if is_users(frame[0].co_filename)), None)


def parting(first: Stack, second: Stack) -> int:
    """The depth of the outermost frame in which two stacks differ."""
    pairs = enumerate(zip(first, second))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(first), len(second)))


def is_in_loop(stack: Stack, start: Stack = ()) -> bool:
    """Whether a loop of the user's is around it. One that is also around `start` does not count."""
    shared = parting(start, stack)
    for depth, (code, offset) in enumerate(stack[shared:], shared):
        head = _onward(code, offset).loop if is_users(code.co_filename) else None
        if head is not None:
            is_around_start = start[depth:] and start[depth][0] is code and head <= start[depth][1]
            if depth > shared or not is_around_start:
                return True
    return False


def comes_later_in_pass(first: Stack, second: Stack) -> bool:
    """Whether the code can go from one call to the other within one pass of the first one's loop.

    That is not so for the two branches of an `if`, or for a loop that comes after another.
    """
    depth = parting(first, second)
    if depth == min(len(first), len(second)) or first[depth][0] is not second[depth][0]:
        return False
    code, offset = first[depth]
    is_reachable = _instruction_at(code, second[depth][1]) in _onward(code, offset).offsets
    return is_reachable and not is_in_loop(first[depth + 1 :])


def is_assigned(stack: Stack) -> bool:
    """Whether the user's call is of the form `y = model(x)`, so that the next pass drops `y`."""
    frame = users_call(stack)
    later = (one for one in _instructions(frame[0]) if one.offset > frame[1]) if frame else iter(())
    return next((one.opname for one in later), "").startswith(("STORE_", "UNPACK_", "POP_TOP"))


class _Onward(NamedTuple):
    #: The instructions that can run next, before any loop around this one starts over.
    offsets: frozenset[int]
    #: Where the innermost such loop begins.
    loop: int | None


@lru_cache(maxsize=128)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _instruction_at(code: CodeType, offset: int) -> int:
    """A frame's offset may point into the inline cache that follows its instruction."""
    return max((one.offset for one in _instructions(code) if one.offset <= offset), default=0)


@lru_cache(maxsize=1024)
def _onward(code: CodeType, offset: int) -> _Onward:
    instructions, start = _instructions(code), _instruction_at(code, offset)
    index_of = {one.offset: index for index, one in enumerate(instructions)}
    reached, waiting, heads = set(), [index_of[start] + 1], []
    while waiting:
        index = waiting.pop()
        if index == len(instructions) or instructions[index].offset in reached:
            continue
        one = instructions[index]
        reached.add(one.offset)
        if not one.opname.startswith(_NO_FALL_THROUGH):
            waiting.append(index + 1)
        if one.opcode in _JUMPS and not one.opname.startswith("SETUP_"):
            if one.argval <= start:
                heads.append(one.argval)
            else:
                waiting.append(index_of[one.argval])
    return _Onward(frozenset(reached), max(heads, default=None))
