"""`make record KINDS=kvm`: records random guests, and fails if perfd's vPMU differs from KVM."""

import argparse
import json
import random
import sys
from pathlib import Path

from .generate import generate
from .record import record
from .replay import first_difference

parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(2, 10**6))
parser.add_argument("--count", type=int, default=100)
args = parser.parse_args()

recordings = record(generate(args.seed, args.count))
path = Path(f"build/recordings/kvm-{args.seed}.jsonl")
path.parent.mkdir(parents=True, exist_ok=True)
path.write_text("".join(f"{json.dumps(each, separators=(',', ':'))}\n" for each in recordings))
differences = list(filter(None, map(first_difference, recordings)))
print(*differences, sep="\n")
print(f"{path}: recorded {len(recordings)} of {args.count}; perfd differs on {len(differences)}")
sys.exit(bool(differences) or not recordings)
