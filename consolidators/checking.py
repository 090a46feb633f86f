"""Re-tests Mental Models on episodes that they were not learned from."""

from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel

from hardwon.consolidators.comparison import Comparisons
from hardwon.consolidators.findings import answer, evidence_of
from hardwon.consolidators.folding import fold_outcomes
from hardwon.consolidators.runs import CannotEvaluateError, Runs
from hardwon.schemas.memory import Evidence, Memory

Verdict = Literal["confirmed", "same_sign", "other_sign", "contradicted", "untested"]


class Check(BaseModel):
    id: str
    version: int
    topic: str | None
    statement: str
    verdict: Verdict
    evidence: Evidence | None
    """What the other episodes say. None where they have too few runs on one side."""

    @property
    def keeps_sign(self) -> bool:
        return self.verdict in ("confirmed", "same_sign")


def check(memories: Iterable[Memory], rows: Iterable[str]) -> Iterator[Check]:
    """The memories and the rows must be of one stream."""
    runs = Runs(fold_outcomes(rows))
    comparisons = Comparisons(runs)
    for memory in memories:
        try:
            findings = answer(comparisons, [memory.rule] if memory.rule else [])
        except CannotEvaluateError:
            findings = []
        verdict: Verdict = "untested"
        evidence = None
        for finding in findings:
            evidence = evidence_of(runs, finding)
            low, high = finding.estimate.interval
            is_clear = low > 0 or high < 0
            if finding.rule == memory.rule:
                verdict = "confirmed" if is_clear else "same_sign"
            else:
                verdict = "contradicted" if is_clear else "other_sign"
        yield Check(
            id=memory.id,
            version=memory.version,
            topic=memory.topic,
            statement=memory.statement,
            verdict=verdict,
            evidence=evidence,
        )
