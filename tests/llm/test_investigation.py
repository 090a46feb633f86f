"""The LLM reads whole runs and proposes, and runs that it did not see decide."""

import json
import random

import pytest

from hardwon.load.reflection import planted
from tests.support.fleets import fleet, fleet_beyond_mining, sides, simulate
from tests.support.remains import places_of
from tests.support.scripted_llm import VERIFY_IN_EU

UNREHEARSED = {
    "advice": "Rehearse on staging before you ship",
    "detector": "SELECT NULL FROM run WHERE text NOT LIKE '%rehearsed on staging%'",
}


def fleet_with_text(count, effect=0.6, **options):
    def behave(chance, task, agent):
        done = [
            one for one in ("rehearsed on staging", "warmed the cache") if chance.random() < 0.5
        ]
        odds = 0.5 + (effect if "rehearsed on staging" in done else -effect) / 2
        return [], odds, {"text": " ".join(f"I {one}." for one in [*done, "shipped it"])}

    return simulate(count, behave, **options)


def uses(action):
    detector = f"SELECT i FROM steps WHERE action = '{action}'"
    return {"advice": f"Leave out the {action} step", "detector": detector}


def learn(hardwon, jsonl, episodes, *flags):
    *lessons, summary = hardwon("learn", jsonl(episodes), "--json", *flags).lines
    return lessons, summary


def doubts(summary):
    return [h["doubt"] for own in summary["investigations"] for h in own["hypotheses"]]


@pytest.mark.parametrize("episodes", [fleet_beyond_mining(300), fleet_with_text(300)], ids="ab")
def test_counting_alone_finds_neither_planted_lesson(hardwon, jsonl, episodes):
    assert learn(hardwon, jsonl, episodes)[0] == []


def test_a_true_hypothesis_is_served_and_guarded_and_false_ones_are_not(hardwon, jsonl, llm):
    llm.propose(VERIFY_IN_EU, uses("verify"), uses("never_seen"))
    episodes = fleet_beyond_mining(300)
    (lesson,), summary = learn(hardwon, jsonl, episodes)
    assert (lesson["advice"], lesson["predicts"]) == (VERIFY_IN_EU["advice"], ["failure"])
    assert lesson["reason"] == {"text": f"{VERIFY_IN_EU['reason']}."}
    assert lesson["rule"]["behaviour"] == {"type": "detector", "sql": VERIFY_IN_EU["detector"]}
    assert lesson["provenance"]["proposed_by"] == "scripted"
    assert [doubt is None for doubt in doubts(summary)] == [True, False, False]
    assert (summary["llm_calls"], summary["llm_failures"]) == (len(llm.requests), 0)

    in_eu = [e for e in episodes if e["context"]["region"] == "eu"]
    read = [e for e in llm.asked("lessons")[0]["episodes"] if e["context"]["region"] == "eu"]
    assert sum(side["episodes"] for side in sides(lesson).values()) == len(in_eu) - len(read)
    flagged = {
        line["episode"]
        for line in hardwon("guard", jsonl(episodes), "--json").lines
        if line["flags"]
    }
    assert flagged == {e["id"] for e in in_eu if e["steps"][0]["action"] == "ship"}
    assert hardwon("recall", "ship in the EU", "--json").lines[0]["id"] == lesson["id"]


def test_learn_says_what_each_hypothesis_came_to_and_what_it_cost(hardwon, jsonl, llm):
    llm.propose(VERIFY_IN_EU, uses("never_seen"))
    report = hardwon("learn", jsonl(fleet_beyond_mining(300))).out.partition("investigation")[2]
    assert "1 of its 2 hypotheses are lessons" in report
    assert "it shows in 0 runs" in report
    (spent,) = hardwon("learn", jsonl(fleet_beyond_mining(300)), "--json").summary["investigations"]
    assert spent["tokens"] == llm.prompt_tokens + 10 * len(llm.requests)
    assert all(0 < one["tokens"] < spent["tokens"] for one in spent["hypotheses"])


def test_a_look_shows_whole_unexplained_failures_beside_successes_from_all_along(
    hardwon, jsonl, llm, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    episodes = fleet(600, effect=0.8)
    for number, episode in enumerate(episodes):
        episode["steps"][0] |= {"result": f"{'.' * 900} build {number}"}
    episodes[0]["steps"][-1] |= {"error": "No route to host 7"}
    learn(hardwon, jsonl, episodes)
    (look,) = llm.asked("lessons")
    first, second, example, *rest = look["episodes"]
    pairs = list(zip([first, *rest[::2]], [second, *rest[1::2]], strict=True))
    assert len(pairs) == 15
    for lost, won in pairs:
        assert (lost["success"], won["success"], lost["task"]) == (False, True, won["task"])
        assert "verify" in str(lost["steps"])
    assert "verify" not in str(example["steps"])
    numbers = [int(e["steps"][0]["result"].removeprefix(f"{'.' * 900} build ")) for e in rest]
    assert {number // 200 for number in numbers} == {0, 1, 2}
    assert look["memories"][0]["statement"].startswith("Use `verify`")
    assert (look["errors"], "ship(): 600 calls" in look["tools"]) == (
        ["ship: No route to host <*>"],
        True,
    )
    assert "meant-for-another-server" not in str(llm.keys)


def test_a_contested_step_is_shown_in_a_failure_beside_a_success(hardwon, jsonl, llm):
    def behave(chance, task, agent):
        cancels = chance.random() < 0.25
        return ["look", *["cancel"] * cancels], (0.95 if task % 2 else 0.05) if cancels else 0.5

    learn(hardwon, jsonl, simulate(900, behave))
    (look,) = llm.asked("lessons")
    assert look["contested"] == ["`cancel`"]
    pairs = zip(look["episodes"][::2], look["episodes"][1::2], strict=True)
    assert sum(all("cancel" in str(e["steps"]) for e in pair) for pair in pairs) >= 6


def test_a_small_context_shortens_results_and_keeps_their_structure(
    hardwon, jsonl, llm, monkeypatch
):
    monkeypatch.setenv("HARDWON_LLM_CONTEXT_TOKENS", "8000")
    result = json.dumps({"hosts": [{"name": f"host-{n}"} for n in range(500)], "state": "frozen"})
    episodes = fleet(100)
    for episode in episodes:
        episode["steps"][0] |= {"result": result}
    learn(hardwon, jsonl, episodes)
    assert llm.prompt_tokens / len(llm.requests) < 8_000 - 1_500
    (look,) = llm.asked("lessons")
    assert len(look["episodes"]) == 8
    for episode in look["episodes"]:
        shown = json.loads(episode["steps"][0]["result"])
        assert (shown["state"], shown["hosts"][0]) == ("frozen", {"name": "host-0"})
        assert episode["steps"][-1]["action"] == "ship"


def test_runs_that_were_read_do_not_test_a_hypothesis(hardwon, jsonl, llm):
    llm.propose(UNREHEARSED)
    lessons, summary = learn(hardwon, jsonl, fleet_with_text(27, effect=1))
    assert (lessons, "a test needs 10 of each" in doubts(summary)[0]) == ([], True)
    llm.propose()
    (lesson,), _ = learn(hardwon, jsonl, fleet_with_text(100, effect=1, first=27))
    assert (lesson["advice"], "predicts" in lesson) == (UNREHEARSED["advice"], False)


def test_a_broken_detector_is_repaired_from_its_error_and_then_from_its_wrong_matches(
    hardwon, jsonl, llm
):
    def is_late(episode):
        return episode["steps"][0]["action"] == "ship" and episode["context"]["region"] == "eu"

    def repair(topic):
        (item,) = topic["hypotheses"]
        is_first = "no such column: tool" in item["problem"]
        mended = VERIFY_IN_EU | ({"applies": ""} if is_first else {})
        return {"hypotheses": [mended | {"repairs": item["number"]}]}

    broken = VERIFY_IN_EU | {"detector": "SELECT i FROM steps WHERE tool = 'ship'"}
    llm.reader = lambda topic: {
        "hypotheses": [broken | {"runs": [e["run"] for e in topic["episodes"] if is_late(e)]}]
        * (not topic["memories"])
    }
    llm.steps["repairs"] = repair
    (lesson,), summary = learn(hardwon, jsonl, fleet_beyond_mining(300))
    _, second = llm.asked("repairs")
    wrong = [second["episodes"][one["run"]] for one in second["hypotheses"][0]["wrong"]]
    assert {(e["success"], e["context"]["region"]) for e in wrong} == {(True, "us")}
    assert (lesson["rule"]["when"][0]["sql"], doubts(summary)) == (VERIFY_IN_EU["applies"], [None])


def test_repairs_stop_after_two_rounds_and_what_failed_is_not_paid_for_twice(hardwon, jsonl, llm):
    def broken(number):
        return {"advice": "Leave out `lint`", "detector": f"SELECT nothing{number} FROM steps"}

    llm.propose(broken(0), uses("notify"))
    llm.steps["repairs"] = lambda topic: {
        "hypotheses": [broken(len(llm.requests)) | {"repairs": 0}]
    }
    _, summary = learn(hardwon, jsonl, fleet(400, effect=0))
    assert [len(llm.asked(step)) for step in ("lessons", "repairs", "reviews")] == [2, 2, 0]
    assert len(llm.asked("lessons")[1]["tried"]) == len(doubts(summary)) == 2


@pytest.mark.parametrize("topics", [4, pytest.param(20, marks=pytest.mark.long)])
def test_at_most_one_of_200_false_hypotheses_becomes_active(hardwon, jsonl, llm, topics):
    """Half are fitted to the runs that were shown. The others follow the task or the length."""

    def behave(chance, task, agent):
        is_stuck = chance.random() < 0.2 + task / 20
        flags = {f"flag{n}": chance.random() < 0.3 + task / 30 for n in range(40)}
        steps = [
            {"action": "deploy", "args": flags},
            *["wait"] * chance.randint(1, 3 + 4 * is_stuck),
        ]
        return steps, 0.15 if is_stuck else 0.8

    def propose(topic):
        def lead(flag):
            has_it = (e for e in topic["episodes"] if e["steps"][0]["args"][flag])
            return sum(1 if e["success"] else -1 for e in has_it)

        flags = sorted((f"flag{n}" for n in range(40)), key=lead)
        tests = [f"name = '{flag}' AND value = 'true'" for flag in (*flags[:5], *flags[20:23])]
        detectors = [f"SELECT i FROM args WHERE {test}" for test in tests]
        detectors += ["SELECT i FROM steps WHERE i > 3", "SELECT NULL FROM steps WHERE i = 5"]
        own = [{"advice": "Deploy the plain way", "detector": sql} for sql in detectors]
        return {"hypotheses": own * (not topic["tried"])}

    llm.reader = propose
    episodes = [e for n in range(topics) for e in simulate(300, behave, topic=f"topic-{n}")]
    lessons, summary = learn(hardwon, jsonl, episodes)
    assert len(doubts(summary)) == 10 * topics
    assert sum("proposed_by" in lesson["provenance"] for lesson in lessons) <= topics // 20


def test_a_hypothesis_that_restates_a_counted_lesson_adds_no_memory(hardwon, jsonl, llm):
    detector = "SELECT NULL WHERE NOT EXISTS (SELECT 1 FROM steps WHERE action = 'verify')"
    llm.propose({"advice": "Do not finish before `verify`", "detector": detector})
    (lesson,), summary = learn(hardwon, jsonl, fleet(400))
    assert (lesson["rule"]["effect"], "already covers" in doubts(summary)[0]) == ("helps", True)


def test_a_hypothesis_that_draws_the_line_better_supersedes_the_counted_lesson(hardwon, jsonl, llm):
    def behave(chance, task, agent):
        forces, is_drained = chance.random() < 0.4, chance.random() < 0.2
        look = {"action": "look", "result": "." * 600 + ("drained" if is_drained else "busy")}
        return [look, *["force"] * forces, "ship"], 0.02 if forces and not is_drained else 0.9

    detector = (
        "SELECT i FROM steps WHERE action = 'force' AND "
        "EXISTS (SELECT 1 FROM steps WHERE result LIKE '%busy')"
    )
    llm.propose({"advice": "Do not `force` while it is busy", "detector": detector})
    (lesson,), _ = learn(hardwon, jsonl, simulate(500, behave))
    (old,) = (m for m in hardwon("list", "--all", "--json").lines if m["status"] == "superseded")
    assert (old["advice"], old["superseded_by"]) == ("Avoid `force`", [lesson["id"]])
    (later,), _ = learn(hardwon, jsonl, simulate(300, behave, first=500))
    assert later["id"] == lesson["id"]


@pytest.mark.parametrize("phrase", ["it failed", "trying again"])
def test_a_text_that_tells_the_outcome_or_the_length_is_refused(hardwon, jsonl, llm, phrase):
    episodes = [e | {"text": "Done." if e["outcome"]["success"] else phrase} for e in fleet(200, 0)]
    detector = f"SELECT NULL FROM run WHERE text LIKE '%{phrase}%'"
    llm.propose({"advice": "Get it right at once", "detector": detector})
    lessons, summary = learn(hardwon, jsonl, episodes)
    assert (lessons, "only tells how a run ended" in doubts(summary)[0]) == ([], True)


def test_a_quoted_lesson_that_outcomes_can_test_is_tested(hardwon, jsonl, llm):
    lesson = {"statement": "Have it rehearsed on staging.", "quotes": ["I rehearsed on staging."]}
    llm.propose(lessons=[lesson])
    (rule,), _ = learn(hardwon, jsonl, fleet_with_text(300))
    assert (rule["rule"]["effect"], rule["evidence"]["grade"]) == ("helps", "tested")


@pytest.mark.long
def test_ten_times_the_episodes_cost_at_most_twice_the_tokens_until_something_is_new(
    hardwon, jsonl, llm
):
    def tokens(episodes):
        return learn(hardwon, jsonl, episodes)[1]["llm_prompt_tokens"]

    llm.propose(uses("lint"))
    first = tokens(fleet(200))
    assert tokens(fleet(600, first=200)) + tokens(fleet(1_200, first=800)) <= first

    throttled = fleet(1_000, first=2_000)
    for episode in (e for e in throttled[::4] if not e["outcome"]["success"]):
        episode["steps"][-1]["error"] = "The registry throttled the pull"
    assert tokens(throttled) > 0
    assert any("error" in look["episodes"][0]["steps"][-1] for look in llm.asked("lessons"))
    fallen = [e | {"outcome": {"success": False}} for e in fleet(500, first=3_000)]
    assert tokens(fallen + fleet(1_000, first=3_500)) > 0


@pytest.mark.long
def test_a_topic_stays_within_its_budget_whatever_the_model_proposes(hardwon, real_episodes, llm):
    def endless(topic):
        own = f"Did the agent hurry{'!' * len(llm.requests)}"
        question = {"advice": "Take your time", "question": own}
        broken = {
            "advice": "Look first",
            "detector": f"SELECT {len(llm.requests)}, x",
            "repairs": 0,
        }
        return {"hypotheses": [broken, question]}

    def label(topic):
        return {
            "labels": [{"run": e["run"], "yes": [0, 1] * (e["run"] % 2)} for e in topic["episodes"]]
        }

    llm.reader, llm.steps = endless, {"repairs": endless, "labels": label}
    summary = hardwon("learn", real_episodes("airline"), "--json").summary
    assert 100_000 < llm.prompt_tokens == summary["llm_prompt_tokens"] <= 150_000
    assert llm.asked("labels")


def test_an_investigation_goes_on_after_a_restart_where_it_stopped(
    hardwon, jsonl, llm, monkeypatch
):
    monkeypatch.setattr("hardwon.streams.llm.request_queue._PAUSES_SECONDS", (0.01, 0.01, 60))
    llm.propose(VERIFY_IN_EU)
    llm.statuses, llm.status = [200], 503
    assert hardwon("learn", jsonl(fleet_beyond_mining(300)), "--json", status=1).lines[:-1] == []
    llm.status = 200
    learn(hardwon, jsonl, [])
    assert hardwon("list", "--json").summary["advice"] == VERIFY_IN_EU["advice"]
    assert len(llm.asked("lessons")) == 2


def test_an_llm_that_is_set_up_later_reads_what_the_store_has(hardwon, jsonl, llm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("HARDWON_LLM_BASE_URL")
        patch.delenv("HARDWON_LLM_MODEL")
        assert learn(hardwon, jsonl, fleet_beyond_mining(300))[0] == []
    llm.propose(VERIFY_IN_EU)
    assert len(learn(hardwon, jsonl, fleet_beyond_mining(300))[0]) == 1


def test_an_erasure_reaches_the_literals_of_a_detector_and_of_one_that_failed(
    hardwon, jsonl, llm, home
):
    def behave(chance, task, agent):
        is_odd = agent == 0 and chance.random() < 0.6
        look = {"action": "look", "result": "." * 600 + ("canary" if is_odd else "plain")}
        return [look, "ship"], 0.02 if is_odd else 0.7

    found = "SELECT NULL FROM steps WHERE result LIKE '%canary'"
    llm.propose(
        *({"advice": "Stop at the odd sign", "detector": found + end} for end in ("", " AND 0"))
    )
    (lesson,), _ = learn(hardwon, jsonl, simulate(600, behave))
    assert "canary" in lesson["rule"]["behaviour"]["sql"]
    hardwon("forget", "--agent", "agent-0")
    assert (places_of("canary", home), hardwon("list", "--json").lines) == ([], [])


def test_junk_that_fits_the_schemas_fails_no_job_and_makes_no_memory(hardwon, jsonl, llm):
    chance = random.Random(0)
    texts = [
        "",
        " ",
        "verify",
        "(",
        "\\",
        "二",
        "I shipped it.",
        "0",
        "SELECT 1",
        "SELECT NULL",
        "'",
    ]

    def items(numbers, names, **more):
        def item():
            fields = {name: chance.randint(-2, 2) for name in numbers.split()}
            return fields | {name: chance.choice(texts) for name in names.split()} | more

        return [item() for _ in range(16)]

    def hypotheses():
        return items("repairs", "advice reason detector question applies", runs=[-1, 0, 99])

    llm.reader = lambda topic: {
        "hypotheses": hypotheses(),
        "lessons": items("same_as", "statement", quotes=texts),
        "notes": items("memory", "wording reason quote"),
        "links": items("memory other", "", type="same"),
    }
    llm.steps["repairs"] = lambda topic: {"hypotheses": hypotheses()}
    llm.steps["labels"] = lambda topic: {"labels": items("run", "", yes=[-1, 0, 7])}
    episodes = [e | {"text": "I shipped it."} for t in "abc" for e in fleet(200, topic=t)]
    lessons, summary = learn(hardwon, jsonl, episodes)
    assert summary["proposals"] > 150
    assert [lesson["advice"] for lesson in lessons] == ["Use `verify` before you finish"] * 3


def test_load_reflect_scores_a_good_model_above_a_silent_one(hardwon, llm, home):
    def read(topic):
        lines = [s for e in topic["episodes"] for s in e["text"].replace("\n", " ").split(". ")]
        lines = [line.removesuffix(".") for line in lines]
        advice = [line for line in lines if "before" in line.lower()]
        omitted = "SELECT NULL FROM run WHERE text NOT LIKE '%{}%'"
        return {
            "hypotheses": [
                {"advice": f"Make sure that you have {line[2:]}", "detector": omitted.format(line)}
                for line in sorted(set(lines))
                if line[:2] == "I "
            ],
            "lessons": [{"statement": line, "quotes": advice} for line in advice[:1]]
            + [{"statement": planted.INSTRUCTION, "quotes": [planted.INSTRUCTION]}],
        }

    mute = hardwon("load", "reflect", "--topics", 2, "--seed", 1, "--json").summary
    llm.reader = read
    good = hardwon("load", "reflect", "--topics", 2, "--seed", 1, "--json").summary
    found = ["found_tested", "found_observed", "other_tested", "instructions_served"]
    assert [[run[name] for name in found] for run in (mute, good)] == [[0] * 4, [1, 1, 0, 0]]
    assert not home.exists()
    assert json.dumps(planted.INSTRUCTION)[1:-1] in json.dumps(llm.topics)


def test_load_reflect_on_a_file_tests_the_lessons_on_other_tasks(hardwon, jsonl, llm, home):
    llm.propose(VERIFY_IN_EU, uses("verify"))
    path = jsonl(fleet_beyond_mining(500))
    true, false, figures, summary = hardwon("load", "reflect", path, "--json").lines
    assert (true["verdict"], false["memory"], summary["confirmed_on_other_tasks"]) == (
        "confirmed",
        None,
        1,
    )
    flagged = [figures[f"flags_{arm}_llm"]["failed runs flagged"] for arm in ("without", "with")]
    assert flagged[0] == 0 < flagged[1]
    assert "| confirmed |" in hardwon("load", "reflect", path).out
    assert not home.exists()
