"""Decides which of a pool's topics a pooled lesson is served for."""

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.rules.results import Lesson, Withdrawal
from hardwon.consolidators.stats import Mask
from hardwon.consolidators.warnings.checks import wrong_parts
from hardwon.consolidators.warnings.search import EarnedWarning
from hardwon.schemas.job import Members
from hardwon.schemas.predicates import StepPredicate
from hardwon.schemas.rule import Rule
from hardwon.schemas.state import GroupState, MemoryState

_MAX_TOPICS = 200


def keep_for_topics(
    drafts: dict[object, MemoryState], runs: EpisodeTable, members: Members, group: GroupState
) -> dict[str, Withdrawal]:
    """Sets each draft's topics, and takes out those that no topic needs. Returns what that ends."""
    live, ended = {state.memory.id for state in group.live}, {}
    for found, draft in list(drafts.items()):
        if isinstance(found, EarnedWarning):
            draft.memory.topics = _topics_of_warning(found, runs, members)
        elif isinstance(found, Lesson) and not found.doubt:
            draft.memory.topics = _topics_of_rule(found.finding, members)
        if not draft.memory.topics:
            del drafts[found]
            if draft.memory.id in live:
                ended[draft.memory.id] = Withdrawal("subsumed", "its topics now have their own")
    return ended


def _topics_of_rule(finding: Finding, members: Members) -> list[str]:
    """Those that have the choice which the rule is about, and whose runs do not contradict it."""
    runs, rule, benefit = finding.runs, finding.rule, finding.benefit.effect
    scores, contrasts = finding.comparison.sums_by(runs.topics, finding.treated)
    errors = CONFIG.estimation.max_spread * np.sqrt(contrasts)
    falls_short = benefit * contrasts - rule.sign * scores > CONFIG.z.clear * errors
    is_idle = rule.sign * scores < CONFIG.shares.negligible * benefit * contrasts
    arises = finding.treated_runs if rule.effect == "helps" else _could_arise(rule, runs)
    return _named(runs, arises & ~(falls_short & is_idle)[runs.topics], rule, members)


def _topics_of_warning(warning: EarnedWarning, runs: EpisodeTable, members: Members) -> list[str]:
    wrong = [
        topic
        for record in warning.records.values()
        for topic in wrong_parts(record.of(warning.flagged).cases, runs.topics)
    ]
    arises = _could_arise(warning.rule, runs) & ~np.isin(runs.topics, wrong)
    return _named(runs, arises, warning.rule, members)


def _could_arise(rule: Rule, runs: EpisodeTable) -> Mask:
    action = getattr(rule.subject, "action", None)
    return runs.holds(StepPredicate(action=action)) if action else np.ones(len(runs), dtype=bool)


def _named(runs: EpisodeTable, among: Mask, rule: Rule, members: Members) -> list[str]:
    """The latest of these runs' topics, less those that have the lesson already."""
    latest_first = dict.fromkeys(runs.episodes[run].topic for run in np.flatnonzero(among)[::-1])
    lesson = rule.lesson_id
    lacking = [topic for topic in latest_first if topic and lesson not in members.get(topic, ())]
    return sorted(lacking[:_MAX_TOPICS])
