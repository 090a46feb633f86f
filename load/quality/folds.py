"""Learns on one part of a file of real episodes, and tests the lessons on the rest."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hardwon.load.quality.guarding import count_flags
from hardwon.load.scratch import scratch_learner
from hardwon.ops.check_rules import retest
from hardwon.ops.inputs import Inputs
from hardwon.recall.guard import Guard
from hardwon.schemas.counters import Counters
from hardwon.schemas.messages import Flush
from hardwon.schemas.normalized import NormalizedEpisode
from hardwon.streams.ingest.validate import ValidRecord

Split = Callable[[Sequence[ValidRecord], int], list[bool]]
"""Which records one fold holds back."""

FOLDS = 3


def by_order(records: Sequence[ValidRecord], fold: int) -> list[bool]:
    return [FOLDS * number // len(records) == fold for number in range(len(records))]


def by_task(records: Sequence[ValidRecord], fold: int) -> list[bool]:
    episodes = [admitted.record for admitted in records]
    tasks = [
        e.task_id or e.task or e.id if isinstance(e, NormalizedEpisode) else None for e in episodes
    ]
    digests = [hashlib.sha256(str(task).encode()).hexdigest() for task in tasks]
    return [int(digest, 16) % FOLDS == fold for digest in digests]


BY_TASK = "other tasks"
SPLITS: dict[str, Split] = {"other runs": by_order, BY_TASK: by_task}


class Fold(NamedTuple):
    verdicts: Counter[str]
    flags: Counter[str]


def run_fold(path: Path, split: str, fold: int) -> Fold:
    records = list(Inputs([path]).records())
    parts: dict[bool, list[ValidRecord]] = {False: [], True: []}
    for record, is_held_back in zip(records, SPLITS[split](records, fold), strict=True):
        parts[is_held_back].append(record)
    with scratch_learner(Counters()) as learner:
        keys = learner.add(parts[False])
        learner.deliver([Flush()])
        keys += {key.pool for key in keys}
        models = [m for key in keys for m in learner.processor.stream(key).knowledge.active]
        learner.project()
        flags = count_flags(Guard(learner.projection, holdout=0), parts[True])
    return Fold(Counter(check.verdict for check in retest(models, parts[True])), flags)
