"""Where an effect holds only in part, the rule says where, or a counterpoint says that it flips."""

import pytest

from tests.support.fleets import conditional_fleet, fleet, simulate, some_of
from tests.support.lab import Lab, advice, lessons


def depending_on(draw, count=700, elsewhere=0.0, **options):
    """`draw` gives whether `verify` helps in an episode, its earlier steps, and other fields."""

    def behave(chance, task, agent):
        helps, earlier, fields = draw(chance, task, agent)
        steps = [*earlier, *some_of(chance, "verify", "notify")]
        return steps, 0.5 + (0.7 if helps else elsewhere) * (("verify" in steps) - 0.5), fields

    return simulate(count, behave, **options)


def test_a_context_value():
    def draw(chance, task, agent):
        region = chance.choice(["eu", "us", "asia"])
        return region == "eu", [], {"context": {"region": region}}

    assert advice(depending_on(draw)) == ['When `region` is "eu", use `verify` before you finish']


def test_a_quantity_in_the_context():
    def draw(chance, task, agent):
        seats = chance.randrange(1000)
        return seats > 500, [], {"context": {"seats": seats}}

    (lesson,) = lessons(depending_on(draw))
    (condition,) = lesson["rule"]["when"]
    assert (condition["key"], condition["gt"]) == ("seats", pytest.approx(500, abs=60))


@pytest.mark.parametrize("encode", [dict, lambda fields: str(fields).replace("'", '"') + " [cut"])
def test_what_an_earlier_step_returned(encode):
    def draw(chance, task, agent):
        plan = chance.choice(["insured", "basic", "flex"])
        result = encode({"id": chance.randrange(10**6), "booking": {"plan": plan}})
        return plan == "insured", [{"action": "look_up", "result": result}], {}

    (lesson,) = lessons(depending_on(draw))
    assert lesson["rule"]["when"] == [
        {"type": "result", "action": "look_up", "path": "booking.plan", "equals": "insured"}
    ]


def test_what_a_later_step_returned_is_no_condition():
    episodes = fleet(600)
    for episode in episodes:
        episode["steps"][-1]["result"] = "live" if episode["outcome"]["success"] else "rolled back"
    assert advice(episodes) == ["Use `verify` before you finish"]


def test_a_word_of_the_task():
    def draw(chance, task, agent):
        kind = chance.choice(["migration", "hotfix", "release"])
        return kind == "migration", [], {"task": f"{kind} #{chance.randrange(10**6)}"}

    assert advice(depending_on(draw)) == [
        'When the task mentions "migration", use `verify` before you finish'
    ]


def test_an_agent():
    episodes = depending_on(lambda chance, task, agent: (agent == 2, [], {}))
    assert advice(episodes) == ['When the agent is "agent-2", use `verify` before you finish']


def test_effects_that_cancel_out_are_two_rules():
    rules = [lesson["rule"] for lesson in lessons(conditional_fleet(150))]
    assert sorted((r["effect"], r["when"][0]["equals"]) for r in rules) == [
        ("helps", "eu"),
        ("hurts", "us"),
    ]


def test_an_exception_adds_an_unless_in_a_new_version():
    def draw(segments):
        def draw(chance, task, agent):
            segment = chance.choice(segments)
            return segment != "reseller", [], {"context": {"segment": segment}}

        return draw

    lab = Lab().learn(depending_on(draw(["startup", "bank"]), 300))
    (old,) = lab.memories()
    lab.learn(depending_on(draw(["startup", "bank", "reseller"]), 400, -0.7, first=300))
    new, opposite = lab.memories()
    assert (new["id"], old["rule"]["unless"]) == (old["id"], [])
    assert new["rule"]["unless"] == [{"type": "context", "key": "segment", "equals": "reseller"}]
    assert new["statement"].startswith(
        'Use `verify` before you finish, unless `segment` is "reseller": '
    )
    assert "narrowed" in lab.reasons(new)
    assert opposite["statement"].startswith('When `segment` is "reseller", avoid `verify`')
    assert {"type": "exception_to", "to": new["id"]} in opposite["links"]


def test_an_exception_that_later_episodes_do_not_bear_out_is_dropped():
    def draw(has_exception):
        def draw(chance, task, agent):
            region = chance.choice(["eu", "us", "asia"])
            return region != "us" or not has_exception, [], {"context": {"region": region}}

        return draw

    lab = Lab().learn(depending_on(draw(True), 400))
    (old,) = lab.memories()
    (new,) = lab.learn(depending_on(draw(False), 600, first=400)).memories()
    assert (new["id"], len(old["rule"]["unless"]), new["rule"]["unless"]) == (old["id"], 1, [])
    assert "widened" in lab.reasons(new)


def flipping(count, helped_of_ten, first=0):
    """Nothing that an episode records tells the tasks that it helps from the others."""

    def behave(chance, _, agent):
        task, steps = chance.randrange(60), ["look_up", *some_of(chance, "cancel")]
        is_right = ("cancel" in steps) == (task % 10 < helped_of_ten)
        return steps, 0.85 if is_right else 0.15, {"task": None, "task_id": f"t{task}"}

    return simulate(count, behave, first=first)


@pytest.mark.parametrize("helped_of_ten", [2, 5])
def test_an_effect_that_flips_between_tasks_is_a_counterpoint_and_no_rule(helped_of_ten):
    lab = Lab().learn(flipping(800, helped_of_ten))
    assert lab.memories() == []
    (counterpoint,) = lab.memories(kind="counterpoint")
    helps, hurts = counterpoint["sides"]
    assert (helps["rule"]["effect"], hurts["rule"]["effect"]) == ("helps", "hurts")
    assert all(int(task[1:]) % 10 < helped_of_ten for task in helps["tasks"][:10])
    assert all(int(task[1:]) % 10 >= helped_of_ten for task in hurts["tasks"][:10])


def test_no_warning_is_given_against_the_one_way_that_a_task_is_won():
    needs_it = simulate(30, lambda *_: (["look_up", "cancel"], 0.95), first=800, task_id="refund")
    assert advice(flipping(800, 0)) == ["Avoid `cancel`"]
    assert advice(flipping(800, 0) + needs_it) == []
