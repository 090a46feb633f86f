"""Calls that were once lost, doubled, or taken for a success."""

import json
from pathlib import Path

import pytest

from tests.formats.files import as_csv, calls, episodes_in, read, saved
from tests.formats.test_chats import ASK, DONE, call, reply
from tests.formats.test_spans_conventions import chat, tool

CASES = Path(__file__).parent / "cases"
FIND = {"action": "find_crate", "args": {"crate": 77}}
AS_JSON = '{"name": "find_crate", "arguments": {"crate": 77}}'


def said(text, role="assistant"):
    return {"role": role, "content": text}


@pytest.fixture
def steps_of(tmp_path):
    def after_the_question(*messages):
        (episode,) = episodes_in(saved(tmp_path, [{"messages": [ASK, *messages]}]))
        return episode["steps"][1:]

    return after_the_question


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("openllmetry-item-id-doubles-call.json", [FIND | {"result": "Leeds"}]),
        ("sharegpt-tool-tags.jsonl", [FIND | {"error": '{"error":"depot offline"}'}]),
        (
            "vercel-ui-messages.json",
            [FIND | {"error": "depot offline"}, FIND | {"result": "Leeds"}],
        ),
        ("vercel-error-json.json", [FIND | {"error": '{"code":503,"reason":"depot offline"}'}]),
        ("langgraph-interrupt.json", [FIND | {"action": "ask_approval"}]),
        (
            "langfuse-python-repr-args.json",
            [FIND | {"args": {"crate": 77, "depot": "north", "fresh": True}, "result": "Leeds"}],
        ),
        ("phoenix-dataframe.csv", [FIND]),
        ("langfuse-strands-tool-wrapper.json", [FIND | {"error": "Error: no such crate"}]),
        (
            "atif-results-in-system-step.json",
            [
                {"action": "find", "args": {"c": 1}, "result": "Leeds"},
                {"action": "weigh", "args": {"c": 1}, "error": "Error: no scale"},
            ],
        ),
        (
            "claude-leading-note.jsonl",
            [{"action": "Task", "args": {"prompt": "Run the tests"}, "result": "2 tests fail"}],
        ),
        ("langsmith-runs.jsonl", [FIND | {"error": "TimeoutError()"}]),
    ],
)
def test_a_reported_case(name, expected):
    (episode,) = episodes_in(CASES / name)
    assert calls(episode) == expected
    assert "look it up" not in json.dumps(episode)


@pytest.mark.parametrize(
    "text",
    [
        f"<think>Look it up.</think>\n<tool_call>\n{AS_JSON}\n</tool_call>",
        f"Look it up.</think><tool_call>{AS_JSON}",
        "<tool_call>\n<function=find_crate>\n<parameter=crate>\n77\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>find_crate\n<arg_key>crate</arg_key>\n<arg_value>77</arg_value>\n</tool_call>",
        '<function=find_crate>{"crate": 77}</function>',
        """<functioncall> {"name": "find_crate", "arguments": '{"crate": 77}'} <|endoftext|>""",
        f"[TOOL_CALLS] [{AS_JSON}]",
        AS_JSON,
        f"```json\n{AS_JSON}\n```",
        '{"thought": "Look it up.", "tool": "find_crate", "tool_input": {"crate": 77}}',
        'Thought: Look it up.\nAction: find_crate\nAction Input: {"crate": 77}',
        'Action:\n```\n{"action": "find_crate", "action_input": {"crate": 77}}\n```',
        'Action 1: find_crate[{"crate": 77}]',
        "Action: find_crate(crate=77)",
    ],
)
@pytest.mark.parametrize(
    "answer",
    [
        said("Error: offline", "tool"),
        said("Error: offline", "user"),
        said("Observation: Error: offline", "user"),
        said("<tool_response>\nError: offline\n</tool_response>", "user"),
        said([{"type": "text", "value": "Error: offline"}], "tool"),
    ],
)
def test_a_call_that_is_written_in_a_turn(steps_of, text, answer):
    assert steps_of(said(text), answer) == [FIND | {"error": "Error: offline"}]


def test_parts_that_hold_a_value(steps_of):
    parts = [{"type": "reasoning", "value": "Look it up."}, {"type": "tool_call", "value": AS_JSON}]
    steps = steps_of(
        said(parts), said("Observation: Leeds", "user"), said([{"type": "text", "value": "Found"}])
    )
    assert steps == [FIND | {"result": "Leeds"}, {"action": "say", "args": {"text": "Found"}}]


def test_one_text_may_hold_a_whole_run(steps_of):
    run = (
        "Thought 1: Look.\nAction 1: Search[crate 77]\nObservation 1: In Leeds.\n"
        "Action 2: go to Leeds\nObservation 2: Error: no road\nFinal Answer: Leeds"
    )
    assert steps_of(said(run)) == [
        {"action": "Search", "args": {"input": "crate 77"}, "result": "In Leeds."},
        {"action": "go", "args": {"input": "to Leeds"}, "error": "Error: no road"},
        {"action": "say", "args": {"text": "Leeds"}},
    ]


def test_a_final_answer_in_the_form_of_a_call_is_speech(steps_of):
    answer = '{"action": "Final Answer", "action_input": "Leeds"}'
    assert steps_of(said(answer)) == [{"action": "say", "args": {"text": "Leeds"}}]


def test_several_tagged_calls_get_their_own_results(steps_of):
    made = "".join(f'<tool_call>{{"name": "{name}"}}</tool_call>' for name in "ab")
    got = "".join(
        f'<tool_response>{{"name": "{n}", "content": "{n}!"}}</tool_response>' for n in "ba"
    )
    assert steps_of(said(f"Looking. {made}"), said(got, "tool")) == [
        {"action": "say", "args": {"text": "Looking."}},
        {"action": "a", "result": "a!"},
        {"action": "b", "result": "b!"},
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Action: Please call us back.",
        f"Send this:\n```json\n{AS_JSON}\n```",
        '{"name": "Leeds", "crates": 2}',
        "Models put their reasoning in <think> tags.",
    ],
)
def test_speech_that_only_looks_like_a_call_stays_speech(steps_of, text):
    assert [step["args"]["text"] for step in steps_of(said(text), said("Thanks", "user"))] == [
        text,
        "Thanks",
    ]


def test_a_call_that_is_both_data_and_text_is_one(steps_of):
    both = call(name="find_crate", arguments='{"crate": 77}') | {"content": AS_JSON}
    assert [step["action"] for step in steps_of(both, reply("Leeds"))] == ["say", "find_crate"]


def test_a_model_span_with_its_call_in_text(tmp_path):
    asked = said(f"<tool_call>{AS_JSON}</tool_call>")
    spans = [chat("a", [ASK], [asked]), chat("b", [ASK, asked, said("Leeds", "tool")], [DONE])]
    assert calls(episodes_in(saved(tmp_path, spans))[0]) == [FIND | {"result": "Leeds"}]


SHELL = {"type": "shell_call", "call_id": "a", "action": {"commands": ["sleep 99"]}}
TIMED_OUT = [{"stdout": "", "stderr": "", "outcome": {"type": "timeout"}}]
REQUEST = {"type": "mcp_approval_request", "id": "r1", "name": "ship", "arguments": "{}"}
ANSWER = {"type": "mcp_approval_response", "approval_request_id": "r1"}


def served(**response):
    made = {"type": "server_tool_call", "server_tool_call": {"type": "search", "query": "crate"}}
    got = {"type": "server_tool_call_response", "server_tool_call_response": response}
    return [
        {"role": "assistant", "parts": [made | {"id": "a", "name": "search"}, got | {"id": "a"}]}
    ]


@pytest.mark.parametrize(
    "messages",
    [
        [call(), reply([{"type": "tool-result", "output": {"type": "execution-denied"}}])],
        [
            call()
            | said([{"type": "tool-approval-request", "approvalId": "p", "toolCallId": "a"}]),
            said(
                [{"type": "tool-approval-response", "approvalId": "p", "approved": False}], "tool"
            ),
        ],
        [REQUEST, ANSWER | {"approve": False}],
        [SHELL, {"type": "shell_call_output", "call_id": "a", "output": TIMED_OUT}],
        served(type="search", status="failed"),
        served(type="search_error", error_code="too_many_requests"),
        [call(), reply("{'error': 'offline', 'retry': True}")],
        [call(), reply({"content": [{"type": "text", "text": "offline"}], "isError": True})],
        [call(), reply("content='offline' name='ship' tool_call_id='a' status='error'")],
    ],
)
def test_a_call_that_was_refused_or_did_not_finish_has_failed(steps_of, messages):
    (step,) = steps_of(*messages)
    assert "error" in step


def test_a_server_tool_has_its_arguments_and_its_result(steps_of):
    assert steps_of(*served(hits=2)) == [
        {"action": "search", "args": {"query": "crate"}, "result": {"hits": 2}}
    ]


def test_an_approved_call_is_one_step(steps_of):
    made = {"type": "mcp_call", "id": "c", "name": "ship", "arguments": "{}", "output": "sent"}
    steps = steps_of(REQUEST, ANSWER | {"approve": True}, made | {"approval_request_id": "r1"})
    assert steps == [{"action": "ship", "result": "sent"}]


def test_a_tools_own_data_is_no_envelope(tmp_path):
    data = {"message": "Sent", "id": 7}
    (episode,) = episodes_in(
        saved(tmp_path, [tool("a", attributes={"output.value": json.dumps(data)})])
    )
    assert json.loads(episode["steps"][0]["result"]) == data


def test_a_dataframe_of_chats(tmp_path):
    messages = [ASK, call(), reply("sent")]
    (episode,) = episodes_in(saved(tmp_path, as_csv([{"id": 1, "messages": repr(messages)}])))
    assert calls(episode) == [{"action": "ship", "result": "sent"}]


def test_a_repr_that_was_copied_with_no_break_spaces(tmp_path):
    pasted = repr([said("Ship 3\xa0kg of tea", "user"), DONE]).replace(" ", "\xa0")
    (episode,) = episodes_in(saved(tmp_path, as_csv([{"id": 1, "messages": pasted}])))
    assert episode["task"] == "Ship 3\xa0kg of tea"


@pytest.mark.parametrize(
    "replayed",
    [
        [call(), call(), reply("sent")],
        [call(), reply("sent"), call(), reply("sent")],
        [
            m | {"uuid": str(n)}
            for n, m in enumerate([DONE, call("call_0"), reply("sent", "call_0")])
        ]
        * 2,
    ],
)
def test_a_call_that_is_logged_twice_counts_once_and_is_reported(tmp_path, replayed):
    found = read(saved(tmp_path, [ASK, *replayed]))
    assert calls(found.episodes[0]) == [{"action": "ship", "result": "sent"}]
    assert found.complaints == ["line 1: calls or messages that were logged twice are counted once"]


@pytest.mark.parametrize(
    "messages",
    [
        [call("a"), reply("Error: no", "a"), call("b"), reply("Error: no", "b")],
        [call("call_0"), reply("Error: no", "call_0")] * 2,
        [call(), reply("Error: no"), call(), reply("sent")],
    ],
    ids=["new ids", "ids that restart", "another result"],
)
def test_a_retry_is_no_repeat(steps_of, messages):
    assert len(steps_of(*messages)) == 2


def test_a_note_before_the_messages_of_any_log_is_skipped_but_not_alone(tmp_path):
    found = read(saved(tmp_path, [{"type": "opened"}, ASK, DONE]))
    assert (len(found.episodes), found.complaints, found.skipped) == (1, [], {"record": 1})
    assert "needs one of" in read(saved(tmp_path, [{"type": "opened"}])).complaints[0]


@pytest.mark.parametrize(
    ("records", "path"),
    [
        ([{"task": "Ship", "trace": [{"tool": "ship", "args": {}}]}], "trace.0"),
        (
            [{"messages": [ASK, DONE | {"extra": {"toolCalls": [{"n": 1}]}}]}],
            "messages.1.extra.toolCalls",
        ),
        ([{"messages": [ASK, said("<tool_call>ship it</tool_call>")]}], "messages.1.content"),
        ([ASK, {"type": "ran", "name": "ship", "args": {}}, DONE], "(lines).2"),
    ],
)
def test_calls_that_were_not_read_are_reported(tmp_path, records, path):
    found = read(saved(tmp_path, records))
    assert found.complaints[0].startswith(f"line 1: {path!r} holds a tool call, but none was read")
    assert found.skipped["calls"] == 1


def test_tools_on_offer_are_no_calls(tmp_path):
    system = said("Write a call as <tool_call>…</tool_call>", "system")
    offered = [{"type": "function", "name": "ship", "args": {}}]
    assert episodes_in(
        saved(tmp_path, [{"messages": [system, ASK, DONE | {"tool_calls": []}], "tools": offered}])
    )


def test_units_are_read_and_what_is_not_is_named():
    found = read(CASES / "variants-units-and-topic-case.csv")
    assert [e.get("metrics", {}).get("cost") for e in found.episodes] == [12.5, None, 3.25, 12]
    number, topics = found.complaints
    assert number.startswith("line 3: 'metrics.cost' is 'approx 9'")
    assert "'refunds' and 'Refunds'" in topics


@pytest.mark.parametrize(
    ("name", "pairs"),
    [("outcome", []), ("correct", []), ("acc", ["outcome=acc"]), ("acc", ["success=acc"])],
)
def test_partial_credit_is_a_score_and_so_is_full_credit_beside_it(tmp_path, name, pairs):
    path = saved(tmp_path, [{"messages": [ASK], name: grade} for grade in (1, 0.67, 0)])
    assert [episode["outcome"] for episode in episodes_in(path, map=pairs)] == [
        {"success": True, "score": 1},
        {"score": 0.67},
        {"success": False, "score": 0},
    ]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("around", ["```json\n{}\n```\n", "// From the export\n{}\n"])
def test_a_code_fence_or_a_comment_around_json_is_passed_over(tmp_path, around, indent):
    text = json.dumps({"id": "a", "task": "Ship"}, indent=indent)
    assert episodes_in(saved(tmp_path, around.format(text))) == [{"id": "a", "task": "Ship"}]
