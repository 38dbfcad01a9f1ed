"""What a worker runs for one task: all the narrow operators between two sets of blocks.

A pipeline is a flat list of steps for a stack machine, so that a deep lineage is pickled and run with no recursion.
Neighbouring steps that work on single records are compiled into one generator.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, groupby, starmap
from typing import Any

from firesteel import _native

Emit = Callable[[bytes, int, int], None]
Decoder = Callable[[Iterator[bytes]], Iterable[Any]]
Sink = Callable[[Iterable[Any], Emit], None]
# ("input", decoder), ("streams", function of the partition and the parents' streams, their count), or a RECORD_STEP.
Step = tuple[str, Any, int]

# A generator, unlike `map`, turns a StopIteration from the user's function into an error and not into lost records.
RECORD_STEPS = {
    "map": ["x = {f}(x)"],
    "filter": ["if not {f}(x): continue"],
    "flatMap": ["for x in {f}(x):"],
    "keyBy": ["x = {f}(x), x"],
    "asKey": ["x = x, None"],
    "keys": ["x = x[0]"],
    "values": ["x = x[1]"],
    "mapValues": ["x = x[0], {f}(x[1])"],
    "flatMapValues": ["{f}_key = x[0]", "for x in {f}(x[1]):", "x = {f}_key, x"],
}
# Python allows 20 nested loops.
_MAX_FUSED = 16


@lru_cache(maxsize=256)
def _fuse(kinds: tuple[str, ...]) -> Callable[..., Iterator[Any]]:
    names = [f"f{index}" for index in range(len(kinds))]
    body = [line.format(f=name) for kind, name in zip(kinds, names) for line in RECORD_STEPS[kind]]
    source, depth = "", 0
    for line in [f"def fused(records, {', '.join(names)}):", "for x in records:", *body, "yield x"]:
        source += " " * depth + line + "\n"
        depth += line.endswith(":")
    scope: dict[str, Callable[..., Iterator[Any]]] = {}
    exec(compile(source, "<firesteel pipeline>", "exec"), scope)
    return scope["fused"]


def run(steps: list[Step], sink: Sink, partition: int, inputs: list[Iterator[bytes]], emit: Emit) -> None:
    stack: list[Iterable[Any]] = []
    unread = iter(inputs)
    for is_per_record, group in groupby(steps, lambda step: step[0] in RECORD_STEPS):
        run = list(group)
        if is_per_record:
            for start in range(0, len(run), _MAX_FUSED):
                kinds, functions, _ = zip(*run[start : start + _MAX_FUSED])
                stack.append(_fuse(kinds)(stack.pop(), *functions))
            continue
        for kind, function, parents in run:
            if kind == "input":
                stack.append(function(next(unread)))
            else:
                stack[-parents:] = [function(partition, *stack[-parents:])]
    sink(stack.pop(), emit)


def decode_records(blocks: Iterator[bytes]) -> Iterator[Any]:
    return chain.from_iterable(map(_native.decode, blocks))


def decode_lines(blocks: Iterator[bytes]) -> Iterator[str]:
    return chain.from_iterable(block[:-1].decode().split("\n") for block in blocks)


def decode_byte_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    return chain.from_iterable(block[:-1].split(b"\n") for block in blocks)


def decode_ranges(blocks: Iterator[bytes]) -> Iterator[int]:
    return chain.from_iterable(starmap(range, decode_records(blocks)))


def decode_files(blocks: Iterator[bytes]) -> Iterator[tuple[str, bytes]]:
    return ((path.decode(), content) for path, content in (block.split(b"\0", 1) for block in blocks))


def decode_fixed(length: int, blocks: Iterator[bytes]) -> Iterator[bytes]:
    return (block[start : start + length] for block in blocks for start in range(0, len(block), length))


def decode_pickles(blocks: Iterator[bytes]) -> Iterator[Any]:
    return chain.from_iterable(map(pickle.loads, blocks))


def _emit_blocks(
    encode: Callable[[Iterator[Any]], Iterable[tuple[bytes, int]]], records: Iterable[Any], emit: Emit
) -> None:
    for block, count in encode(iter(records)):
        emit(block, count, 0)


def _emit_pairs(reducers: int, partition_func: Callable[[Any], int] | None, pairs: Iterable[Any], emit: Emit) -> None:
    _native.emit_pairs(pairs, reducers, partition_func)


def records_sink(records: Iterable[Any], emit: Emit) -> None:
    _native.emit_records(records)


def blocks_sink(encode: Callable[[Iterator[Any]], Iterable[tuple[bytes, int]]]) -> Sink:
    return partial(_emit_blocks, encode)


def shuffle_sink(reducers: int, partition_func: Callable[[Any], int]) -> Sink:
    return partial(_emit_pairs, reducers, None if partition_func is _native.portable_hash else partition_func)
