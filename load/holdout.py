"""Learns on one part of each file, and counts the rules that keep their sign on the rest.

python -m hardwon.load.holdout FILE...
"""

import argparse
import hashlib
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from hardwon.consolidators.checking import Check
from hardwon.ops.inputs import Inputs
from hardwon.ops.learning import learn
from hardwon.ops.retesting import retest
from hardwon.schemas.episode import Episode
from hardwon.schemas.settings import Settings
from hardwon.schemas.tally import Tally
from hardwon.streams.intake import Admitted

Split = Callable[[Sequence[Admitted], int], list[bool]]
"""Which records one fold holds back."""

FOLDS = 3


def by_order(records: Sequence[Admitted], fold: int) -> list[bool]:
    return [FOLDS * number // len(records) == fold for number in range(len(records))]


def by_task(records: Sequence[Admitted], fold: int) -> list[bool]:
    episodes = [admitted.record for admitted in records]
    tasks = [e.task_id or e.task or e.id if isinstance(e, Episode) else None for e in episodes]
    digests = [hashlib.sha256(str(task).encode()).hexdigest() for task in tasks]
    return [int(digest, 16) % FOLDS == fold for digest in digests]


def check_fold(records: Sequence[Admitted], held_back: Sequence[bool]) -> list[Check]:
    parts: dict[bool, list[Admitted]] = {False: [], True: []}
    for record, is_held_back in zip(records, held_back, strict=True):
        parts[is_held_back].append(record)
    with tempfile.TemporaryDirectory() as home:
        # Not read from the environment, which may name a real store.
        settings = Settings.model_construct(home=Path(home), keywords_only=True)
        streams = learn(parts[False], settings, Tally())
    models = [belief.memory for stream in streams.values() for belief in stream.beliefs.active]
    return list(retest(models, parts[True]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="episodes that hold their outcomes")
    splits: dict[str, Split] = {"other runs": by_order, "other tasks": by_task}
    print("| file | tested on | rules | keep their sign | confirmed | other sign | untested |")
    print("|---|---|---|---|---|---|---|")
    for path in parser.parse_args().files:
        records = list(Inputs([path]).records())
        for name, split in splits.items():
            checks = [c for fold in range(FOLDS) for c in check_fold(records, split(records, fold))]
            verdicts = Counter(check.verdict for check in checks)
            kept = sum(check.keeps_sign for check in checks)
            turned = len(checks) - kept - verdicts["untested"]
            cells = [len(checks), kept, verdicts["confirmed"], turned, verdicts["untested"]]
            print("|", " | ".join(map(str, [path.name, name, *cells])), "|", flush=True)


if __name__ == "__main__":
    main()
