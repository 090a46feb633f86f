"""What one job of a stream stores for the next. Field names are part of the stored format."""

from pydantic import BaseModel, Field

from hardwon.schemas.images import VisualConcept
from hardwon.schemas.investigation import Investigation
from hardwon.schemas.memory import LESSON_KINDS, Link, Memory, Reason
from hardwon.schemas.messages import Author, HypothesisMessage, LlmReply, ReviewDecision
from hardwon.schemas.rule import Hypothesis, Rule


class Procedure(BaseModel):
    """Identifies the runs that follow a skill."""

    verbs: list[str]
    kinds: list[str] | None
    """The kinds of task that it is for, or None where it is for the whole topic."""


class Observation(BaseModel):
    """A lesson that an LLM wrote, and that rests on quotes."""

    text: str
    author: Author
    seen: list[str] = []


class MemoryState(BaseModel):
    """The latest version of a memory that a stream's jobs maintain."""

    memory: Memory
    since: int = 0
    """The first row that counts as its evidence. A change in the effect moves this past it."""
    is_earned: bool = True
    """Whether the evidence supports it. An earned candidate only awaits approval."""
    is_untested: bool = False
    """Whether the last job could not test it, and left it unchanged."""
    procedure: Procedure | None = None
    observation: Observation | None = None
    visual: str | None = None
    """The visual concept that it describes."""
    ended: str | None = None
    """The reason in the marker that withdrew it, if one has."""
    held_since: int = 0
    """For a rule that was withdrawn at a change point, its `since` before that."""

    @property
    def is_a_lesson(self) -> bool:
        """A failure mode and a change are not."""
        return self.memory.kind in LESSON_KINDS

    @property
    def is_a_rule(self) -> bool:
        """A warning and a registered hypothesis have a `rule` too, but are tested in other ways."""
        memory = self.memory
        return memory.kind == "model" and memory.rule is not None and not memory.is_proposed

    @property
    def rule(self) -> Rule:
        assert self.memory.rule is not None, "only a rule or a warning is asked for its rule"
        return self.memory.rule


class Proposal(BaseModel):
    """A hypothesis about a phrase, which took the place of a lesson in words."""

    question: Hypothesis
    author: Author
    seen: list[str]
    """The episodes that its author was shown, which cannot test it."""


class Rewording(BaseModel):
    """An LLM's words for a lesson that counting found, while they await their review."""

    advice: str
    """The lesson's own advice."""
    wording: str | None = None
    reason: Reason | None = None


class Annotation(BaseModel):
    """What an LLM has added to a memory, once it has passed its checks."""

    author: Author
    advice: str | None = None
    wording: str | None = None
    """The LLM's rewording of `advice`. It is used while the memory still gives that advice."""
    reason: Reason | None = None
    links: list[Link] = []
    unreviewed: Rewording | None = None


class ReflectionCursor(BaseModel):
    """How far a group's episodes have been scanned for something that an LLM should read."""

    row: int = 0
    episodes: int = 0
    words: list[int] = []
    """Hashes of the tools, errors and words that they had. A new one prompts another look."""
    extracted_row: int = 0
    extractions: int = 0


class GroupState(BaseModel):
    """The state of one group of similar tasks. A stream with a topic has only one group."""

    number: int = 0
    group: str | None = None
    anchors: list[str] = []
    """Some of its tasks, by which the next job recognises the group."""
    live: list[MemoryState] = []
    """The active ones and the candidates."""
    retired: list[MemoryState] = []
    """Withdrawn lately. Each may yet return, or turn out to have reversed."""
    forgotten: int = 0
    """How many have left `retired`. It salts new ids, so that none is used twice."""
    proposals: list[Proposal] = []
    glosses: dict[str, Annotation] = {}
    reading: ReflectionCursor = Field(default_factory=ReflectionCursor)
    investigation: Investigation = Field(default_factory=Investigation)
    visuals: list[VisualConcept] = []
    visuals_made: int = 0


Cited = dict[str, tuple[int, bool | None]]
"""The version and the outcome of each episode that was written as an Experience."""
EXPIRED = -1
"""In place of that version, where the Experience has been dropped and is not to come back."""


class LearnedState(BaseModel):
    """What one job of a stream hands to the next."""

    groups: list[GroupState] = []
    groups_made: int = 0
    cited: Cited = {}
    examples_only: list[str] = []
    """Those of them that no lesson has cited."""
    cited_topics: dict[str, str | None] = {}
    """In a pool, the topic of each Experience's episode, or None once that has left the pool."""
    words: dict[str, ReviewDecision] = {}
    inbox: list[LlmReply] = []
    proposed: list[HypothesisMessage] = []
    """The next job applies these hypotheses, the replies, and the review decisions in `words`."""
    answered: list[str] = []
    """The requests that were last answered, so that no answer is applied twice."""
    erasures: int = 0
    pooled: list[int] = []
    """Hashes of the latest rows that were sent to the pool, so that only changes are sent again."""
    rejudged: bool = False
    """Whether outcomes that rested on a guessed direction were taken back since the last job."""

    @property
    def live(self) -> list[MemoryState]:
        return [state for group in self.groups for state in group.live]

    @property
    def active(self) -> list[Memory]:
        """The active lessons."""
        return [s.memory for s in self.live if s.is_a_lesson and s.memory.status == "active"]
