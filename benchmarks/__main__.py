"""Runs the named measures, or all of them, and prints a Markdown table."""

import argparse
import signal
import sys
import time
from collections.abc import Callable, Iterator

from benchmarks import batch, output, ports, proxy, runs, sharing, steps, transfer
from benchmarks.bench import FULL, QUICK, Bench, open_bench
from benchmarks.processes import BenchmarkError
from benchmarks.table import Row, hardware, markdown

MEASURES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "step": steps.unchanged,
    "edit": steps.edited,
    "scale": steps.scaled,
    "live": steps.live,
    "mcp": steps.through_mcp,
    "one-call": runs.one_call,
    "fifty-steps": runs.fifty_steps,
    "output": output.flood,
    "first-result": transfer.first_result,
    "further-session": sharing.further_session,
    "long-run": steps.long_run,
    "proxy": proxy.download,
    "ports": ports.published,
    "batch": batch.throughput,
    "help": runs.help_page,
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    parser.add_argument("--rounds", type=int, metavar="N", help="for every measure, in place of its own number")
    parser.add_argument("--quick", action="store_true", help="one round at reduced sizes, to check the harness")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}; choose from {', '.join(MEASURES)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def measure(bench: Bench, name: str) -> Iterator[Row]:
    start = time.perf_counter()
    try:
        yield from MEASURES[name](bench)
    except BenchmarkError as error:
        print(f"{name} failed: {error}", file=sys.stderr)
        yield Row(f"`{name}`", verdict="failed")
    finally:
        bench.engine.sweep()
    print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)


def main() -> int:
    options = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up too
    rows: list[Row] = []
    try:
        with open_bench(QUICK if options.quick else FULL, options.rounds or (1 if options.quick else None)) as bench:
            for name in dict.fromkeys(options.names or MEASURES):
                rows += measure(bench, name)
            print(f"{markdown(rows)}\n\n{hardware(bench.engine.image)}")
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(markdown(rows))
        return 130
    if options.quick:
        print("\nThese are reduced sizes; the targets are set for the full ones.")
    return int(any(row.verdict == "failed" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
