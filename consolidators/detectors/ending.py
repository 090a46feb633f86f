"""The run ends too soon: on an error, on an empty result, or without what its task asked for."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import detector
from hardwon.consolidators.detectors.trajectory import MIN_RUNS, Pattern, TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import Feature, Moment, is_empty
from hardwon.consolidators.features.moment_table import Clause, one_of
from hardwon.consolidators.features.ngrams import FUNCTION_WORDS
from hardwon.consolidators.features.vocabulary import finishing_action
from hardwon.consolidators.formatting import code, listed, quote
from hardwon.schemas.moment_predicates import EndingPredicate
from hardwon.schemas.rule import Rule

_MAX_TASK_LENGTH = 1_000
_MAX_WORDS = 12
_WORD = re.compile(r"[A-Z]?[a-z]{3,30}")
_PLURAL = re.compile(r"(?<=..)ies$|(?<![sui])s$")
_MOVE, _ASKED, _UNMET = ("move",), ("asked",), ("unmet",)


@detector
class EndingDetector(TrajectoryDetector[EndingPredicate]):
    type = "ending"
    needs_like_peers = False

    def read(self, moment: Moment) -> Iterator[Feature]:
        last = moment.earlier[-1] if moment.earlier else None
        if last is None or last.error or (last.result is not None and is_empty(last.result)):
            state = "no_steps" if last is None else "error" if last.error else "empty"
            yield (state,), last and last.action
            yield _MOVE, moment.action
        if moment.action is None and last and moment.task:
            done = frozenset[str]().union(*map(_words_in, moment.calls))
            for word in _words_in(moment.task[:_MAX_TASK_LENGTH]):
                yield _ASKED, word
                if word not in done:
                    yield _UNMET, word

    def candidates(self, runs: EpisodeTable) -> Iterator[EndingPredicate]:
        via = runs.derived(finishing_action)
        for how in ("error", "empty", "no_steps"):
            yield (anywhere := EndingPredicate(how=how, via=via))
            yield from self.parts(anywhere, runs)
        # A word asks for different things in different topics.
        if not runs.is_pooled and (words := self._requests(runs)):
            yield EndingPredicate(how="unmet_request", words=words)

    def parts(self, predicate: EndingPredicate, runs: EpisodeTable) -> Iterator[EndingPredicate]:
        if predicate.words and len(predicate.words) > 1:
            yield from (predicate.model_copy(update={"words": (w,)}) for w in predicate.words)
        elif predicate.how in ("error", "empty") and predicate.action is None:
            for _, actions in runs.moments.common(self.read, predicate.how, MIN_RUNS):
                yield from (predicate.model_copy(update={"action": own}) for own in actions)

    def without(
        self, predicate: EndingPredicate, parts: Collection[EndingPredicate]
    ) -> EndingPredicate | None:
        words = tuple(w for w in predicate.words or () if all(p.words != (w,) for p in parts))
        return predicate.model_copy(update={"words": words}) if words else None

    def targets(self, predicate: EndingPredicate) -> tuple[str, ...]:
        """A list of words changes as a stream grows, and a rule's behaviour must not."""
        return () if predicate.words else ("outcome",)

    def pattern(self, predicate: EndingPredicate) -> Pattern:
        if words := predicate.words:
            return Pattern((one_of(_ASKED, *words),), (one_of(_UNMET, *words),))
        name = (predicate.how,)
        occasion = one_of(name, predicate.action) if predicate.action else Clause(name)
        return Pattern((occasion,), (one_of(_MOVE, None, predicate.via),))

    def describe(self, predicate: EndingPredicate) -> str:
        call = code(predicate.action) if predicate.action else "a call"
        return {
            "error": f"the run ends right after {call} has failed",
            "empty": f"the run ends right after {call} has found nothing",
            "no_steps": "the run ends before any tool is called",
            "unmet_request": "the run ends without a tool that its task names",
        }[predicate.how]

    def advise(self, predicate: EndingPredicate, rule: Rule) -> str:
        call = f"call to {code(predicate.action)}" if predicate.action else "call"
        words = listed([quote(word) for word in predicate.words or ()], "or")
        return {
            "error": f"when your last {call} has failed, do not finish",
            "empty": f"when your last {call} has found nothing, do not finish",
            "no_steps": "do not answer or finish without having used your tools",
            "unmet_request": "before you finish, check that no part of the task is left undone; "
            f"a task that mentions {words} usually needs a call to a tool for that",
        }[predicate.how]

    def better_move(self, predicate: EndingPredicate, runs: EpisodeTable) -> str | None:
        moves = {"error": "read the error, and try another way", "empty": "search more broadly"}
        return moves.get(predicate.how)

    def concepts(self, predicate: EndingPredicate) -> Iterator[str]:
        yield f"mistake:ending {predicate.how.replace('_', ' ')}"
        if predicate.action:
            yield f"tool:{predicate.action}"

    def _requests(self, runs: EpisodeTable) -> tuple[str, ...]:
        """The words of tools' names that, in a task, mostly lead to such a tool being called."""
        asked, unmet = (runs.moments.values(self.read, name) for name in (_ASKED, _UNMET))
        named = frozenset[str]().union(*map(_words_in, runs.steps.actions.values))
        tasks, limits = {}, CONFIG.trajectories
        for word in sorted(named & asked.keys()):
            tries, misses = (
                np.bincount(runs.tasks[runs.moments.run[rows]], minlength=runs.task_count)
                for rows in (asked[word], unmet.get(word, asked[word][:0]))
            )
            met = 1 - misses[tries > 0] / tries[tries > 0]
            # A task whose runs hardly ever call such a tool uses the word in another sense.
            is_ever_met = met[tries[tries > 0] >= MIN_RUNS] > 1 - CONFIG.shares.most
            if met.mean() >= limits.request_met_share and is_ever_met.all():
                tasks[word] = len(met)
        widest = sorted(tasks, key=lambda word: -tasks[word])[:_MAX_WORDS]
        return tuple(sorted(w for w in widest if tasks[w] >= CONFIG.candidates.min_tasks))


@lru_cache(maxsize=1024)
def _words_in(text: str) -> frozenset[str]:
    """The words of a task or of a tool's name, in lower case and with no plural s."""
    words = {word.lower() for word in _WORD.findall(text)} - FUNCTION_WORDS
    return frozenset(_PLURAL.sub(lambda end: "y" * (end[0] == "ies"), word) for word in words)
