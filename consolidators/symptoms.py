"""Tells a phrase that causes trouble from one that only stands in steps which were doomed anyway.

Prose sent in place of code draws an error or a stock refusal, and each of its words seems to hurt.
"""

import polars as pl

from hardwon.consolidators.runs import Runs
from hardwon.schemas.rule import StepPredicate

_UNUSUAL_REPLY = 0.1
_VARYING = r"""'[^']*'?|"[^"]*"?|\d+"""


def is_a_symptom(runs: Runs, step: StepPredicate) -> bool:
    """Whether its steps seldom go through, and most steps that end as they do lack the phrase."""
    marked = runs.matches(step).unique().with_columns(has_phrase=True)
    steps = (
        runs.steps.filter(action=step.action)
        .join(marked, on=["run", "position"], how="left")
        .select(
            pl.col("has_phrase").is_not_null(),
            failed=pl.col("error").is_not_null(),
            reply=pl.coalesce("error", "result").str.replace_all(_VARYING, "").str.head(40),
        )
    )
    has_phrase, failed, reply = steps["has_phrase"], steps["failed"], steps["reply"]
    if has_phrase.all():
        return False
    refused = _is_usual(reply, among=has_phrase & ~failed)
    doomed = failed | refused if _share(refused, ~has_phrase) < _UNUSUAL_REPLY else failed
    if _share(~doomed, has_phrase) >= _share(~doomed, ~has_phrase) / 2:
        return False
    return _share(has_phrase, _is_usual(reply, among=has_phrase & doomed)) < 0.5


def _is_usual(reply: pl.Series, among: pl.Series) -> pl.Series:
    """Which steps drew the reply that is most common among some."""
    usual = reply.filter(among).drop_nulls().mode().sort()
    return reply.is_in(usual.head(1).to_list()).fill_null(False)


def _share(part: pl.Series, whole: pl.Series) -> float:
    return float((part & whole).sum()) / max(1.0, float(whole.sum()))
