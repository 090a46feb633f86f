"""Each detector of moments finds its mistake, and words it so that an agent could follow it."""

import json

import pytest

from hardwon.consolidators.detectors.base import DETECTORS, detector_of
from hardwon.consolidators.detectors.trajectory import TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.error_templates import fits, template_of
from hardwon.consolidators.features.moment import is_empty, moments_of
from hardwon.schemas.moment_predicates import EndingPredicate, LoopPredicate, ShapePredicate
from hardwon.schemas.normalized import NormalizedStep
from hardwon.streams.ingest.validate import validate_record
from tests.support.fleets import simulate
from tests.support.growth import assert_linear, shapes
from tests.support.lab import Lab
from tests.support.trajectories import call, code


def lessons_of(behave, count=400):
    lab = Lab().study(simulate(count, behave))
    return lab.advice() + lab.warnings()


def parsed(steps, **fields):
    return validate_record(json.dumps({"task": "t", "steps": steps} | fields).encode(), "1").record


def places(predicate, steps, **fields):
    moments = moments_of(parsed(steps, **fields))
    return [at for at, moment in moments if detector_of(predicate).shows_at(predicate, moment)]


A, B = call("get", result="x", key="a"), call("get", result="y", key="b")
FAILS = call("get", "no column 'age'", key="name, age from people")


@pytest.mark.parametrize(
    ("how", "steps", "expected"),
    [
        ("failed", [FAILS, A, FAILS], [2]),
        ("failed", [FAILS, FAILS | {"error": None}, FAILS], [1]),
        ("just_failed", [FAILS, A, FAILS, FAILS], [3]),
        ("answered", [A, A, B, A], [1]),
        ("same_result", [A, B, A, B | {"result": "z"}, A, B], [4]),
        ("alternating", [A, B, A, B, A], [3, 4]),
        ("near", [FAILS, call("get", key="Name, age FROM people now"), FAILS, B], [1]),
        ("near_empty", [A | {"result": []}, call("get", key=" A"), call("get", key="a ")], [1]),
        ("rejected_name", [FAILS, call("get", key="ages"), call("get", key="max(age)")], [2]),
    ],
)
def test_a_loop_is_found_at_the_step_that_repeats(how, steps, expected):
    assert places(LoopPredicate(how=how), steps) == expected


def test_the_users_steps_keep_their_places_and_are_no_part_of_a_loop():
    said = {"action": "say", "actor": "user"}
    assert places(LoopPredicate(how="just_failed"), [said, FAILS, said, FAILS]) == [3]


@pytest.mark.parametrize(
    ("fields", "value", "other"),
    [
        ({"how": "words", "over": 4}, "a b c d e", "a b c d"),
        ({"how": "characters", "over": 200}, "x" * 201, "x" * 200),
        ({"how": "format", "form": "##/##/####"}, "04/03/2026", "2026-03-04"),
        ({"how": "other_format", "form": "a list"}, "ada", ["ada"]),
        ({"how": "placeholder"}, "<file_id>", "f-19"),
        ({"how": "mark", "form": "quotation marks"}, '"Dune"', "Dune's sequel"),
        ({"how": "no_mark", "form": "a leading slash"}, "src/a.py", "/src/a.py"),
    ],
)
def test_a_shape_is_found_whatever_the_value_says(fields, value, other):
    shape = ShapePredicate(action="get", arg="key", **fields)
    assert places(
        shape, [call("get", key=other), call("get", key=value), call("put", key=value)]
    ) == [1]


def test_keys_and_commands_are_shapes_too():
    steps = [call("get", key=1), call("get", kee=1), call("sh", cmd="cd a && ls -R src | head")]
    assert places(ShapePredicate(how="missing", action="get", arg="key"), steps) == [1]
    assert places(ShapePredicate(how="extra", action="get", usual=["key"]), steps) == [1]
    command = ShapePredicate(how="command", action="sh", arg="cmd", form="ls -R")
    assert places(command, [*steps, call("sh", cmd="echo ls -R")]) == [2]


def test_an_ending_is_flagged_at_the_action_that_finishes():
    steps = [FAILS, call("submit")]
    assert places(EndingPredicate(how="error"), steps) == []
    assert places(EndingPredicate(how="error", via="submit"), steps) == [1]
    assert places(EndingPredicate(how="error", via="submit"), steps[:1]) == [None]


@pytest.mark.parametrize("result", [[], {}, "", "[]", "No results found.", {"hits": [], "n": 0}])
def test_a_result_can_be_empty_in_many_ways(result):
    assert is_empty(result)
    assert not any(map(is_empty, [None, 0, "None", [0], {"ok": True}, "No, it is closed."]))


@pytest.mark.parametrize(
    ("message", "template"),
    [
        ("Table 'shop.orders' doesn't exist", "Table <*> doesn't exist"),
        ("user alice has no role 7 in /etc/roles", "user <*> has no role <*> in <*>"),
        ("Could not find [x]. Similar: ['a', 'b", "Could not find <*>. Similar: <*>"),
        ("Traceback:\n  File \"a.py\", line 3\nKeyError: 'k'\n", "KeyError: <*>"),
        ("<code>2</code>\n<out>\nno such file: a_b.txt\n</out>", "no such file: <*>"),
    ],
)
def test_an_error_has_a_template_that_fits_it(message, template):
    assert template_of(NormalizedStep("get", {"name": "alice"}, error=message)) == template
    assert fits(template, message)
    assert not fits(template, "the disk is full")


def test_reading_a_run_takes_linear_time():
    readers = [one.read for one in DETECTORS if isinstance(one, TrajectoryDetector)]

    def read(text):
        steps = [call("sh", text, cmd=text, key=text), call("get", None, text, key="k-1")] * 2
        EpisodeTable([(0, parsed(steps, task=text))]).moments.read(readers)

    for shape in shapes(mixed=10):
        assert_linear(read, shape, size=1_000)


def test_a_value_from_nowhere_is_told_with_where_the_good_ones_came_from():
    def behave(chance, task, agent):
        listed, invents = code(chance), chance.random() < 0.4
        use = call("open", "no such ticket" * invents, id=code(chance) if invents else listed)
        return [call("list", result=[listed]), use, "close"], 0.5

    assert lessons_of(behave) == [
        'When you call `open`, do not make up `id` (the usual error is "no such ticket"); '
        "take it from an earlier result"
    ]


def test_a_format_that_fails_is_told_with_one_that_works():
    def behave(chance, task, agent):
        day, is_wrong = chance.randrange(10, 28), chance.random() < 0.3
        date = f"{day}/03/2026" if is_wrong else f"2026-03-{day}"
        return [call("book", f"cannot parse '{date}'" * is_wrong, date=date), "confirm"], 0.5

    (advice,) = lessons_of(behave)
    assert advice.startswith("When you call `book`, ")
    assert 'form "####-##-##"' in advice
    assert "cannot parse <*>" in advice


def suggestions(chance, task, agent):
    wrong, right, follows = code(chance), code(chance), chance.random() < 0.5
    error = f"No page [{wrong}]. Similar: ['{right}']"
    works = chance.random() < (0.9 if follows else 0.4)
    retry = call("open", None if works else "timed out", page=right if follows else code(chance))
    return [call("open", error, page=wrong), retry, "answer"], 0.5


def test_what_mends_an_error_is_found_by_its_template(hardwon, jsonl):
    hardwon("learn", jsonl(simulate(400, suggestions)))
    first = hardwon("recall", "--error", "No page [Dune 2]. Similar: ['Dune']", "--json").lines[0]
    assert (first["kind"], first["advice"]) == (
        "model",
        'When `open` fails with "No page <*>. Similar: <*>", try again with a value for `page` '
        "that the error suggests",
    )
    assert hardwon("recall", "--error", "No page is free", "--json").lines == []


def test_stopping_at_an_empty_search_is_a_warning():
    def behave(chance, task, agent):
        empty, found = (
            call("find", result=[], q=code(chance)),
            call("find", result=[1], q=code(chance)),
        )
        if chance.random() < 0.5:
            return [found] * chance.randint(1, 2), 0.7
        return ([empty], 0.03) if chance.random() < 0.5 else ([empty, found], 0.7)

    assert lessons_of(behave) == [
        "When your last call has found nothing, do not finish; search more broadly"
    ]


def test_a_change_that_was_never_checked_again_is_a_lesson():
    def behave(chance, task, agent):
        steps = ["edit", "test"] * chance.randint(2, 3)
        return (steps[:-1], 0.35) if chance.random() < 0.5 else (steps, 0.75)

    assert lessons_of(behave) == ["After your last `edit`, use `test` before you finish"]


def test_a_request_that_no_tool_met_is_flagged_on_a_new_task(hardwon, jsonl):
    def behave(chance, *_):
        verb, does_it = chance.choice(["send", "delete", "read"]), chance.random() < 0.8
        task = {"task": f"Please {verb} item {chance.randrange(10**6)}"}
        return ["look_up", *[f"{verb}_record"] * does_it, "log"], 0.8 * does_it, task

    hardwon("learn", jsonl(simulate(90, behave)))
    steps = [{"action": "look_up"}]
    runs = [
        {"topic": "deploys", "task": t, "steps": steps} for t in ("Delete my cart", "Who am I?")
    ]
    asked, other = (line["flags"] for line in hardwon("guard", jsonl(runs), "--json").lines)
    assert ([flag["step"] for flag in asked], other) == ([None], [])


def test_a_precondition_is_read_from_the_record_that_the_call_names():
    def behave(chance, task, agent):
        plans = {code(chance): {"insured": i, "tier": t} for i in (True, False) for t in "ab"}
        looked_up = chance.sample(sorted(plans), 3)
        steps = [call("get_order", result=json.dumps(plans[id]), id=id) for id in looked_up]
        id = chance.choice(looked_up)
        is_barred = plans[id] == {"insured": False, "tier": "b"}
        return [*steps, call("cancel", id=id)], 0.02 if is_barred else 0.8

    lab = Lab().study(simulate(500, behave))
    assert lab.warnings() == [
        'When `get_order` shows that `insured` is false and `tier` is "b", check your instructions '
        "before you call `cancel` on that record, and go ahead only if they clearly allow it"
    ]
    assert lab.advice() == []
