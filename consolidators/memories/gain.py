"""Estimates what following a lesson would gain, on one scale for all lessons."""

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.stats import Mask, Positions


def gain_of(
    runs: EpisodeTable,
    memory_id: str,
    broken: Mask | Positions,
    cases: Mask | Positions,
    effect: float,
) -> float:
    """The effect, times the share of cases that break the lesson. Both are counted by run.

    Runs that were served it are left out, or a lesson would sink in rank as the fleet obeys it.
    """
    unadvised = ~runs.served(memory_id)[0]
    if unadvised.sum() >= CONFIG.estimation.min_runs:
        broken, cases = broken[unadvised], cases[unadvised]
    return round(abs(effect) * float(broken.sum()) / max(1.0, float(cases.sum())), 4)
