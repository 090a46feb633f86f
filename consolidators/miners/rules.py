"""Drafts what comparing outcomes supports: rules, warnings, counterpoints and hypotheses."""

from hardwon.consolidators.hypotheses.selection import select_hypotheses
from hardwon.consolidators.hypotheses.testing import judge_hypotheses
from hardwon.consolidators.memories.reconcile import REVERSED, Drafts, Ending
from hardwon.consolidators.miners.base import Ids, Miner, MinerInput, miner
from hardwon.consolidators.miners.hypotheses import draft_hypothesis
from hardwon.consolidators.miners.rule_drafts import draft_counterpoint, draft_rule
from hardwon.consolidators.miners.warnings import draft_warning
from hardwon.consolidators.pooling.scope import keep_for_topics
from hardwon.consolidators.rules.search import search_rules
from hardwon.consolidators.warnings.beside_rules import add_predictions, add_warnings
from hardwon.schemas.state import MemoryState


@miner
class RuleMiner(Miner):
    order = 10
    pools = True

    def mine(self, given: MinerInput) -> Drafts:
        confirmed = given.confirmation.verdicts(given.group.live) if given.confirmation else {}
        found = search_rules(given.runs, given.group, given.void, confirmed)
        warnings = add_warnings(given.runs, given.group, found)
        verdicts = judge_hypotheses(given.runs, given.group, given.void, found, warnings)
        for verdict in (verdict for verdict in verdicts if not verdict.withdrawal):
            if (sums := confirmed.get(verdict.hypothesis.memory or "")) and sums.withdrawal:
                verdict.withdraw(sums.withdrawal)
        alarms = select_hypotheses(given.runs, verdicts, found, warnings)
        for lesson in (lesson for lesson in found.lessons if not lesson.doubt):
            add_predictions(lesson, alarms)
        given.stats.compared, given.stats.least_visible = found.compared, found.detectable_effect
        given.counts.extend(("findings", *counted) for counted in found.checked.items())
        withdrawn = found.withdrawn | warnings.withdrawn
        withdrawn |= {v.held.memory.id: v.withdrawal for v in verdicts if v.held and v.withdrawal}
        ids = Ids(given, withdrawn)
        drafts: dict[object, MemoryState] = {}
        drafts |= {one: draft_rule(one, given, ids) for one in found.lessons}
        drafts |= {one: draft_warning(one, given, ids) for one in warnings.earned}
        for verdict in verdicts:
            if draft := draft_hypothesis(verdict, given, ids):
                drafts[verdict.lesson or verdict], verdict.hypothesis.memory = (
                    draft,
                    draft.memory.id,
                )
        if given.versions.key.is_a_pool:
            withdrawn |= keep_for_topics(drafts, given.runs, given.members, given.group)
        else:
            drafts |= {flip: draft_counterpoint(flip, given, ids) for flip in found.flips}
        ended = {
            id: Ending(why.reason, why.detail, drafts.get(why.successor), why.since)
            for id, why in withdrawn.items()
        }
        for lesson in found.lessons:
            if (old := lesson.reverses) and lesson in drafts:
                ended[old.memory.id] = Ending("reversed", REVERSED, drafts[lesson], old.since)
        return Drafts(list(drafts.values()), ended, [verdict.hypothesis for verdict in verdicts])
