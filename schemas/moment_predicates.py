"""The stored form of the predicates that hold at one moment of a run: a planned call, or its end.

Each depends only on what the agent knew at that moment. docs/detectors.md defines every `how`.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from hardwon.schemas.stored import omitted


class MomentPredicate(BaseModel):
    model_config = ConfigDict(frozen=True)

    type: str

    @property
    def texts(self) -> list[str]:
        """What it copies from the values and the messages in episodes."""
        return []

    @property
    def mistake(self) -> tuple[object, ...]:
        """The same for the broad and the narrow forms of one lesson."""
        return self.type, getattr(self, "action", None), getattr(self, "arg", None)


class LoopPredicate(MomentPredicate):
    """The planned call repeats an earlier one."""

    type: Literal["loop"] = "loop"
    how: Literal[
        "failed",
        "just_failed",
        "rejected_name",
        "near",
        "near_empty",
        "answered",
        "same_result",
        "alternating",
    ]
    action: str | None = omitted()
    error: str | None = omitted()
    """The template of the error that the earlier call met."""
    except_errors: tuple[str, ...] | None = omitted()
    """The templates of the errors after which it is no mistake."""

    @property
    def texts(self) -> list[str]:
        return [self.error] if self.error else [*(self.except_errors or ())]

    @property
    def mistake(self) -> tuple[object, ...]:
        return self.type, self.how.removeprefix("just_")


class OriginPredicate(MomentPredicate):
    """Where the value of an argument came from."""

    type: Literal["origin"] = "origin"
    how: Literal["nowhere", "task", "result", "unconfirmed"]
    action: str
    arg: str


class ShapePredicate(MomentPredicate):
    """What an argument looks like, whatever it says."""

    type: Literal["shape"] = "shape"
    how: Literal[
        "words",
        "characters",
        "format",
        "other_format",
        "placeholder",
        "mark",
        "no_mark",
        "missing",
        "extra",
        "command",
    ]
    action: str
    arg: str | None = omitted()
    over: int | None = omitted()
    form: str | None = omitted()
    """The format, the mark or the command."""
    usual: tuple[str, ...] | None = omitted()
    """The arguments that are not extra."""

    @property
    def texts(self) -> list[str]:
        return [self.form] if self.form and self.how not in ("mark", "no_mark") else []

    @property
    def mistake(self) -> tuple[object, ...]:
        form = self.form if self.how in ("mark", "no_mark", "command") else None
        how = "length" if self.over else self.how.removeprefix("other_")
        return *super().mistake, how, form


class MendPredicate(MomentPredicate):
    """How the next try differs from a call that met an error."""

    type: Literal["mend"] = "mend"
    how: Literal["suggested", "added", "dropped", "shorter", "changed"]
    action: str
    arg: str
    error: str
    """The error's template."""

    @property
    def texts(self) -> list[str]:
        return [self.error]

    @property
    def mistake(self) -> tuple[object, ...]:
        return self.type, self.action, self.error


class EndingPredicate(MomentPredicate):
    """The state in which a run ends."""

    type: Literal["ending"] = "ending"
    how: Literal["error", "empty", "no_steps", "unmet_request"]
    action: str | None = omitted()
    """The action that failed, or that returned nothing."""
    words: tuple[str, ...] | None = omitted()
    """The words that make a request, because both tasks and the names of tools have them."""
    via: str | None = omitted()
    """The action by which this fleet's runs finish. To plan it counts as finishing."""

    @property
    def mistake(self) -> tuple[object, ...]:
        return self.type, self.how


class UnverifiedPredicate(MomentPredicate):
    """The run ends, and no call of `check` has followed its last call of `action`."""

    type: Literal["unverified"] = "unverified"
    action: str
    command: str | None = omitted()
    check: str
    check_command: str | None = omitted()
    """Each command is the first word of a catch-all tool's argument."""

    @property
    def texts(self) -> list[str]:
        return [command for command in (self.command, self.check_command) if command]

    @property
    def mistake(self) -> tuple[object, ...]:
        return self.type, self.check, self.check_command


class FieldTest(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str
    equals: bool | int | str
    negated: bool | None = omitted()


class PreconditionPredicate(MomentPredicate):
    """The planned call acts on a record that `source` returned, and whose fields pass the tests."""

    type: Literal["precondition"] = "precondition"
    action: str
    source: str
    fields: tuple[FieldTest, ...]

    @property
    def texts(self) -> list[str]:
        return [test.equals for test in self.fields if isinstance(test.equals, str)]
