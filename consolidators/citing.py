"""Picks the episodes that a Mental Model cites, and keeps each of them as an Experience."""

from collections.abc import Collection

import numpy as np

from hardwon.consolidators.findings import Finding
from hardwon.consolidators.runs import Mask, Runs
from hardwon.consolidators.versions import Versions
from hardwon.consolidators.wording import state_experience
from hardwon.schemas.job import Beliefs
from hardwon.schemas.memory import Observed, Provenance, experience_id

_CITED_WITH = 8
_CITED_WITHOUT = 4


def cite(runs: Runs, finding: Finding, already: Collection[str]) -> list[str]:
    """Runs that show the effect: first with the behaviour, then without."""
    as_predicted = runs.success == (finding.rule.effect == "helps")
    return [
        *_sample(runs, finding.taken & as_predicted, already, _CITED_WITH),
        *_sample(runs, finding.not_taken & ~as_predicted, already, _CITED_WITHOUT),
    ]


def _sample(runs: Runs, among: Mask, already: Collection[str], most: int) -> list[str]:
    """Keep those already cited, which saves writes. Then prefer a task not yet shown."""
    ids = {int(run): runs.episodes[run].id or "" for run in np.flatnonzero(among)[::-1]}
    ranked = sorted(ids, key=lambda run: ids[run] not in already)
    one_per_task = {runs.tasks[run]: run for run in reversed(ranked)}
    ranked.sort(key=lambda run: one_per_task[runs.tasks[run]] != run)
    return [ids[run] for run in sorted(ranked[:most])]


def keep_experiences(runs: Runs, beliefs: Beliefs, versions: Versions) -> None:
    """Write each newly cited episode, and a new version of any whose outcome was corrected."""
    wanted = {id for belief in beliefs.active for id in belief.memory.provenance.episodes}
    written, beliefs.cited = beliefs.cited, {}
    for episode in runs.episodes:
        if episode.id is None or (episode.id not in wanted and episode.id not in written):
            continue
        version, success = written.get(episode.id, (0, None))
        if success != episode.success:
            version += 1
            memory = versions.write(
                id=experience_id(versions.key.id, episode.id),
                version=version,
                kind="experience",
                statement=state_experience(episode),
                rule=None,
                evidence=Observed(),
                valid_from=episode.time or versions.now,
                provenance=Provenance(episodes=[episode.id]),
                episode=episode,
            )
            if version > 1:
                versions.mark_update(memory, "outcome_corrected", "a later outcome arrived")
        beliefs.cited[episode.id] = version, episode.success
