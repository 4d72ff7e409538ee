"""Soak the stock server on loopback for a set time, and exit with 1 if anything was wrong."""

import argparse
import sys

import uvloop

from ..servers import prepare_process
from .run import HOSTS, soak

parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
parser.add_argument("--minutes", type=float, default=20, help="default: 20")
parser.add_argument("--runs", type=int, default=200, help="the limit on live runs (default: 200)")
parser.add_argument("--seed", type=int, default=0, help="of the visitors' choices")
parser.add_argument("--server", choices=HOSTS, default=HOSTS[0], help="as in the benchmarks")
options = parser.parse_args()
if not (options.minutes > 0 and options.runs > 0):
    parser.error("--minutes and --runs must be above 0")

prepare_process()
found = uvloop.run(soak(options.minutes * 60, options.runs, options.seed, options.server))
print("Visits:", ", ".join(f"{count:,} {kind}" for kind, count in found.visits.most_common()))
if found.faults:
    sys.exit("\n".join(f"{count} x {fault}" for fault, count in found.faults.most_common()))
print("Clean: every stream was valid, overload was refused, memory levelled off, nothing is left.")
