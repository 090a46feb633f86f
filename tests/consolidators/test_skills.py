import pytest

from tests.consolidators.test_conditions import flipping
from tests.support.fleets import fleet, key_rotations, simulate, some_of
from tests.support.lab import Lab


def skills(lab):
    return lab.memories(kind="skill")


def test_a_procedure_is_stored_with_its_parameters_and_what_it_saves():
    (memory,) = skills(Lab().learn(key_rotations(60)))
    skill = memory["skill"]
    assert [(s["action"], s["args"], s["parameters"]) for s in skill["steps"]] == [
        ("find_key", {}, {"service": "service"}),
        ("rotate", {"grace": "1h"}, {"key": "key"}),
        ("restart", {}, {"name": "service"}),
    ]
    assert [(p["name"], p["source"]) for p in skill["parameters"]] == [
        ("service", "task"),
        ("key", "find_key"),
    ]
    assert skill["saves"] == {"steps": 1, "cost": pytest.approx(0.1)}
    assert skill["followed"]["successes"] > 0.9 * skill["followed"]["episodes"]
    assert memory["concepts"] == ["tool:find_key", "tool:rotate", "tool:restart"]


def test_the_values_of_a_single_task_are_not_fixed_in_the_procedure():
    steps = [{"action": "find", "args": {"user": "u-17"}}, {"action": "pay", "args": {"sum": 98}}]
    others = simulate(100, lambda c, *_: ([{"action": "pay", "args": {"sum": c.random()}}], 0.5))
    own = simulate(12, lambda *_: (steps, 1), first=100, task="Settle the open bill")
    (memory,) = skills(Lab().learn(others + own))
    assert [step["args"] for step in memory["skill"]["steps"]] == [{}, {}]
    assert memory["skill"]["tasks"] == ["Settle the open bill"]


def test_commands_in_a_catch_all_tool_are_steps_of_their_own():
    def behave(chance, task, agent):
        commands = ["git add -A", f"git commit -m fix-{chance.randrange(999)}", "git push"]
        return [{"action": "bash", "args": {"command": command}} for command in commands], 1

    (memory,) = skills(Lab().learn(simulate(30, behave)))
    add, commit, push = memory["skill"]["steps"]
    assert [add["args"], push["args"]] == [{"command": "git add -A"}, {"command": "git push"}]
    assert commit["starts"] == {"command": "git commit -m"}


@pytest.mark.parametrize("stops_halfway", [False, True])
def test_a_skill_is_retired_when_it_starts_to_fail_and_returns_only_on_new_runs(stops_halfway):
    lab = Lab().learn(key_rotations(200))
    (memory,) = skills(lab)
    broken = key_rotations(25, first=200, odds=0)
    for episode in broken if stops_halfway else []:
        episode["steps"] = [episode["steps"][0], {"action": "rotate", "error": "endpoint is gone"}]
    assert skills(lab.stream(broken)) == []
    assert lab.reasons(memory)[-1] == "failing"
    assert skills(lab.learn(key_rotations(10, first=225, odds=0))) == []
    (back,) = skills(lab.learn(key_rotations(150, first=235)))
    assert back["id"] == memory["id"]


def test_a_shorter_procedure_supersedes_the_old_one():
    lab = Lab().learn(key_rotations(60))
    (old,) = skills(lab)
    shorter = [
        e | {"steps": e["steps"][:1] + e["steps"][-2:-1]} for e in key_rotations(80, first=60)
    ]
    (new,) = skills(lab.learn(shorter))
    assert len(new["skill"]["steps"]) == 2
    assert {"type": "supersedes", "to": old["id"]} in new["links"]


def test_runs_that_agree_by_chance_or_only_on_a_rule_are_no_skill():
    def behave(chance, task, agent):
        return some_of(chance, "a", "b", "c", "d"), 0.9, {"task_id": f"t{chance.randrange(80)}"}

    assert skills(Lab().learn(simulate(700, behave))) == skills(Lab().learn(fleet(400))) == []


def test_one_agent_of_a_fleet_makes_no_skill():
    assert skills(Lab().learn(fleet(30, first=100) + key_rotations(60, agent="loud"))) == []
    assert len(skills(Lab().learn(key_rotations(60, agent="solo")))) == 1


def test_a_skill_ends_when_one_of_its_steps_proves_to_hurt_on_other_tasks():
    episodes = key_rotations(60, task_id="rotation")
    for episode in episodes:
        episode["steps"][-1]["action"] = "cancel"
    lab = Lab().study(episodes)
    (skill,) = skills(lab)
    assert lab.study(flipping(800, 5, first=60)).memories(kind="counterpoint")
    assert (skills(lab), lab.reasons(skill)) == ([], ["contested"])
