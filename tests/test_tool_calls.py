import json

import pytest

from ggufprobe.examples.example import Example
from ggufprobe.examples.matching import judge_for

ARGUMENTS = '{"port": "5003", "days": 2}'
CALL = f'{{"name": "tide", "arguments": {ARGUMENTS}}}'
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"properties": {"port": {}, "days": {}}}}}]
FORMS = [
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"[TOOL_CALLS][{CALL}]",
    f"[TOOL_CALLS]tide[ARGS]{ARGUMENTS}",
    f'{{"type": "function", "name": "tide", "parameters": {ARGUMENTS}}}',
    f'[{{"tide": {ARGUMENTS}}}]',
    f"<|tool_call_begin|>functions.tide:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    f"<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{ARGUMENTS}",
    f"<function=tide>{ARGUMENTS}</function>",
    "<function=tide>\n<parameter=port>\n5003\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>",
    '<a:invoke name="tide"><a:parameter name="port">5003</a:parameter><a:parameter name="days">2</a:parameter>'
    "</a:invoke>",
    '<invoke name="tide"><port>5003</port><days>2</days></invoke>',
    "<tool_call>tide<arg_key>days</arg_key><arg_value>2</arg_value><arg_key>port</arg_key><arg_value>5003</arg_value>"
    "</tool_call>",
    '<|tool_call>call:tide{days:2,port:<|"|>5003<|"|>}<tool_call|>',
    "<|tool_call_start|>[tide(port='5003', days=2)]<|tool_call_end|>",
    'tide("5003", 2)',
]


def right(reply, expected=CALL, cut_off=False):
    example = Example([{"role": "user", "content": "When is high tide?"}], expected, TOOLS)
    return judge_for("auto", [example]).read(example, reply, cut_off=cut_off, thinking_open=False).right


@pytest.mark.parametrize("reply", FORMS)
def test_each_form(reply):
    assert right(reply) is True
    assert right(reply.replace("5003", "5004")) is False
    assert right(reply.replace("tide", "time")) is False


def test_calls_in_any_order_and_no_others():
    other = CALL.replace("5003", "9008")
    assert right(other + CALL, f"[{CALL}, {other}]") is True
    assert right(CALL, f"[{CALL}, {other}]") is False
    assert right(CALL + other) is right(CALL + CALL) is False
    assert right("[tide('5003', 2), rain(days=1)]") is False


def test_types_count_where_the_form_has_them():
    assert right(CALL.replace('"5003"', "5003")) is False
    expected = json.dumps({"name": "tide", "arguments": {"all": True, "units": ["m"]}})
    assert right(
        "<function=tide><parameter=all>True</parameter><parameter=units>['m']</parameter></function>", expected
    )
    assert right("tide(all=true, units=['m'])", expected)
    assert right("tide(all=1, units=['m'])", expected) is False


def test_a_call_that_was_cut_off_is_unclear():
    assert right(CALL[:-8], cut_off=True) is None
    assert right(CALL[:-8]) is False


def test_a_call_is_not_an_answer_in_words():
    assert right(CALL, "5003") is False
