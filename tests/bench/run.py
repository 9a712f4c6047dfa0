"""Times attnc beside PyTorch, ONNX Runtime and the machine's ceilings, and prints Markdown.

The exit status is 1 if attnc fails or gives a wrong output. A missed target is only reported.
"""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import ahead_of_time
import delta
import first_call
import gate
import gpt2
import masked_models
import memory
import model
import quantised
import sparse
import speed
import torch
import torch_call
import tuning
from build import BRIDGE
from ours import Setup
from report import Row, Section, markdown, summary, to_json
from selection import choose
from workloads import THREADS


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", metavar="GLOB", help="run these cases; 'llama' also matches 'llama-f32'")
    add("--list", action="store_true", help="print the names of the cases")
    add("--rounds", type=int, default=7, help="turns for each contender (default: %(default)s)")
    add("--no-peers", dest="peers", action="store_false", help="time only attnc and the ceilings")
    add("--target", default="cpu", help="attnc's target, as in cpu:avx2; peers and ceilings keep the host's")
    add("-S", dest="pins", action="append", default=[], metavar="KEY=VALUE", help="pin a schedule choice")
    add("--json", type=Path, metavar="FILE", help="also write the results, with every round's time")
    return parser


def all_sections(setup: Setup) -> list[Section]:
    speeds = speed, quantised, torch_call, sparse, gate, delta, model, masked_models
    modules = *speeds, first_call, memory, tuning, ahead_of_time
    return [
        *(section for module in modules for section in module.sections(setup)),
        gpt2.section(setup.flags()),
    ]


def processor() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    if "model name" not in facts:
        return platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def conditions(setup: Setup) -> dict[str, object]:
    return {
        "processor": f"{processor()}, {torch.backends.cpu.get_cpu_capability()}",
        "load before the run": f"{os.getloadavg()[0]:.1f}",
        "threads": setup.threads,
        "rounds": setup.rounds,
        "target": setup.target,
        "pins": setup.pins or "none",
        "PyTorch": version("torch"),
        "ONNX Runtime": version("onnxruntime"),
    }


def measure(sections: list[Section], chosen: list[str]) -> dict[str, list[Row]]:
    """Prints each section's table as soon as it is known."""
    results: dict[str, list[Row]] = {}
    for section in sections:
        rows = []
        for name in filter(chosen.__contains__, section.cases):
            print(f"measuring {name}", file=sys.stderr)
            rows += section.measure(name)
        if rows:
            print(markdown(section, rows), flush=True)
            results[section.title] = rows
    return results


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    setup = Setup(args.rounds, args.peers, args.target, " ".join(args.pins))
    sections = all_sections(setup)
    names = [name for section in sections for name in section.cases]
    chosen = choose(parser, names, args.only)
    if args.list:
        print("\n".join(chosen))
        return 0
    if args.rounds < 1:
        parser.error(f"--rounds is {args.rounds}, but it must be at least 1")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder '{args.json.parent}' for --json")
    if not BRIDGE.exists():
        parser.error(f"there is no '{BRIDGE}'; run ./dev bench, or set ATTNC_BUILD_DIR")

    torch.set_num_threads(THREADS)
    facts = conditions(setup)
    print("\n".join(f"- {name}: {value}" for name, value in facts.items()), end="\n\n", flush=True)
    # With no tuning results at hand, attnc is measured as a new user finds it.
    with TemporaryDirectory() as cache:
        os.environ["ATTNC_CACHE_DIR"] = cache
        results = measure(sections, chosen)
    rows = [row for rows in results.values() for row in rows]
    print(summary(rows))
    if args.json:
        args.json.write_text(to_json(facts, results))
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
