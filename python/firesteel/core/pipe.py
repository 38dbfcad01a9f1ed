"""`RDD.pipe`, in the worker."""

import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import IO, Any


def through_command(command: str, env: dict[str, str], check_code: bool, records: Iterator[Any]) -> Iterator[str]:
    with ThreadPoolExecutor(1) as feeder, Popen(shlex.split(command), stdin=PIPE, stdout=PIPE, env=env) as process:
        assert process.stdin and process.stdout
        feeding = feeder.submit(_feed, records, process.stdin)
        try:
            for line in process.stdout:
                yield line.removesuffix(b"\n").decode()
        except BaseException:
            process.kill()
            raise
        # An error in the input would otherwise pass for its end.
        feeding.result()
        if process.wait() and check_code:
            raise RuntimeError(f"Pipe function `{command}` exited with error code {process.returncode}.")


def _feed(records: Iterator[Any], stdin: IO[bytes]) -> None:
    """A command such as `head` may stop reading early."""
    with suppress(BrokenPipeError), stdin:
        for record in records:
            stdin.write((str(record).rstrip("\n") + "\n").encode())
