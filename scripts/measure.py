"""Runs a command that prints JSON, and measures its time and memory. Linux only."""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Measured:
    """One finished process."""

    result: dict[str, Any]
    seconds: float
    # Anonymous memory alone, sampled every 50 ms.
    heap_mib: float


def heap_mib(pid: int) -> float:
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0.0
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon:")) / 1024


def measure(command: Sequence[object]) -> Measured:
    words = [str(word) for word in command]
    samples, done = [0.0], threading.Event()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        try:
            process = subprocess.Popen(words, stdout=out, stderr=log)
        except OSError as error:
            raise SystemExit(f"cannot run {words[0]}: {error}") from error

        def watch() -> None:
            while not done.wait(0.05):
                samples.append(heap_mib(process.pid))

        threading.Thread(target=watch, daemon=True).start()
        status = process.wait()
        seconds = time.perf_counter() - start
        done.set()
        out.seek(0)
        log.seek(0)
        if status != 0:
            raise SystemExit(f"{' '.join(words)} failed:\n{log.read()}")
        return Measured(json.load(out), seconds, max(samples))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown; the first row is the header."""
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print()
