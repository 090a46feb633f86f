"""Learns on some tasks of a file of real episodes, and replays the others through the guard."""

from collections import Counter
from collections.abc import Iterable

from hardwon.recall.access_control import Audience
from hardwon.recall.guard import Guard
from hardwon.schemas.normalized import NormalizedEpisode
from hardwon.streams.ingest.validate import ValidRecord


def count_flags(guard: Guard, records: Iterable[ValidRecord]) -> Counter[str]:
    """Count the failed and the good runs and steps, and how many of each were flagged.

    A run counts as flagged if a flag predicts its failure, and a step if one predicts its error.
    """
    counts = Counter[str]()
    for episode in (valid.record for valid in records):
        if not isinstance(episode, NormalizedEpisode):
            continue
        audience = Audience(episode.tenant, (episode.team,) if episode.team else ())
        flags = list(guard.replay(audience, episode))
        if episode.success is not None:
            runs = "good runs" if episode.success else "failed runs"
            counts.update({runs: 1, f"{runs} flagged": any("failure" in f.predicts for f in flags)})
        flagged = {flag.step for flag in flags if "step_error" in flag.predicts}
        for place, step in enumerate(episode.steps):
            if not step.is_the_users:
                steps = "failing steps" if step.error else "good steps"
                counts.update({steps: 1, f"{steps} flagged": place in flagged})
    return counts
