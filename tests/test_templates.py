import os
from pathlib import Path

import pytest

from ggufprobe.examples.chat import Template, chats_for, render_chats
from ggufprobe.examples.example import Example
from ggufprobe.examples.templates import raw_prompt
from ggufprobe.examples.thinking import opens_thinking

TURNS = """\
{% for turn in messages %}
    {% if turn.role == 'tool' %}{% continue %}{% endif %}
[{{ turn.role }}]{% generation %}{{ turn.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""
CHANNELS = (
    "{% for turn in messages %}<|start|>{{ turn.role }}"
    "{% if turn.thinking %}<|channel|>analysis<|message|>{{ turn.thinking }}{% endif %}"
    "{% if turn.role == 'assistant' %}<|channel|>final{% endif %}<|message|>{{ turn.content }}<|end|>{% endfor %}"
    "{% if tools %}{{ tools }}{% endif %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
USER, SYSTEM = {"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}
TOOLS = [{"type": "function", "function": {"name": "tide"}}]
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Bergen"}}}
HISTORY = [USER, {"role": "assistant", "content": "", "tool_calls": [CALL]}, {"role": "tool", "content": "At noon"}]


def chats(template, messages=(USER,), *, tools=None, reasoning=None):
    return render_chats(Template(template, "<s>", "</s>"), [Example(list(messages), None, tools)], reasoning)


def render(*arguments, **named):
    rendered = chats(*arguments, **named)
    assert rendered.raw == [False], rendered.notes
    return rendered.prompts[0]


def test_a_chat():
    assert render("{{ bos_token }}" + TURNS, [SYSTEM, USER]) == "<s>[system]Be brief.</s>\n[user]Hi</s>\n[assistant]"


def test_tools_keep_their_order_and_characters():
    tools = [{"function": {"name": "f", "description": "a<b & é"}}]
    assert render("{{ tools[0].function | tojson }}", tools=tools) == '{"name": "f", "description": "a<b & é"}'


def test_the_date_is_fixed():
    assert render("{{ strftime_now('%Y-%m-%d') }}") == "2025-01-15"


@pytest.mark.parametrize(
    ("switch", "unset", "on", "off"),
    [
        ("enable_thinking | default('unset')", "unset", "True", "False"),
        ("thinking_mode | default('unset')", "unset", "enabled", "disabled"),
        ("thinking_budget | default(-1)", "-1", "-1", "0"),
        ("reasoning_effort | default('high')", "high", "high", "low"),
        ("reasoning_effort | default('no_think')", "no_think", "high", "no_think"),
    ],
)
def test_reasoning_reaches_the_template(switch, unset, on, off):
    assert [render("{{ " + switch + " }}", reasoning=mode) for mode in (None, True, False)] == [unset, on, off]


def test_a_forced_thinking_block_is_closed_only_when_reasoning_is_off():
    template = "{{ '<think>\n' }}"
    assert render(template, reasoning=False) == "<think>\n\n</think>\n\n"
    assert render(template, reasoning=True) == render(template) == "<think>\n"


def test_reasoning_off_opens_the_final_channel_unless_a_tool_may_be_called():
    assert render(CHANNELS).endswith("<|start|>assistant")
    assert render(CHANNELS, reasoning=False).endswith("<|start|>assistant<|channel|>final<|message|>")
    assert render(CHANNELS, tools=TOOLS, reasoning=False).endswith("analysis<|message|><|end|><|start|>assistant")
    assert render(TURNS, reasoning=False) == render(TURNS)


@pytest.mark.parametrize(
    ("template", "thinks"),
    [
        (TURNS, False),
        (TURNS + "<think>", True),
        (TURNS + "{% if enable_thinking is false %}<think></think>{% endif %}", True),
        (TURNS + "{% if enable_thinking %}<think>{% endif %}", False),
        (CHANNELS, True),
    ],
)
def test_whether_a_template_thinks_by_default(template, thinks):
    assert [chats(template, reasoning=mode).thinks for mode in (None, True, False)] == [thinks, True, False]


@pytest.mark.parametrize("fault", ["{{ raise_exception('No system role') }}", "{% set messages = messages[1:] %}"])
def test_a_refused_or_dropped_system_message_joins_the_first_user_message(fault):
    template = "{% if messages[0].role == 'system' %}" + fault + "{% endif %}" + TURNS
    assert render(template, [SYSTEM, USER]) == "[user]Be brief.\n\nHi</s>\n[assistant]"


def test_a_template_may_loop_over_absent_tools_and_change_its_lists():
    assert render("{% for tool in tools %}{{ tool }}{% endfor %}" + TURNS) == render(TURNS)
    assert render("{{ messages.pop().pop('content') }}") == USER["content"] == "Hi"


def test_a_tool_needs_no_description():
    assert render("{{ 'Use ' + tools[0].function.description + tools[0].function.name }}", tools=TOOLS) == "Use tide"


def test_tools_that_never_reach_the_prompt_are_noted():
    dropped = chats("{# no tools here #}" + TURNS, tools=TOOLS)
    assert dropped.tools_unseen
    assert "never saw them" in dropped.notes[0]
    assert not chats("{{ xml_tools }}" + TURNS, tools=TOOLS).tools_unseen


@pytest.mark.parametrize(
    ("call", "notes"),
    [
        ("{{ call.function.arguments | tojson }}", 0),
        ("{{ 'Arguments: ' + call.function.arguments }}", 0),
        ("{{ call.function.arguments if call.id | length == 9 else raise_exception('Bad id') }}", 0),
        ("", 1),
    ],
)
def test_earlier_tool_calls_reach_the_prompt(call, notes):
    calls = "{% for call in turn.tool_calls %}" + call + "{% endfor %}"
    rendered = chats("{% for turn in messages %}{{ turn.content }}" + calls + "{% endfor %}", HISTORY)
    assert "Bergen" in rendered.prompts[0]
    assert "At noon" in rendered.prompts[0]
    assert len(rendered.notes) == notes


def test_only_the_example_that_fails_is_asked_raw():
    template = Template("{% if messages[0].content == 'Boom' %}{{ 1 / 0 }}{% endif %}" + TURNS, "", "")
    rendered = chats_for(template, [Example([{**USER, "content": text}], None) for text in ("Hi", "Boom")], None)
    assert rendered.prompts == ["[user]Hi\n[assistant]", "Question: Boom\nAnswer:"]
    assert rendered.raw == [False, True]
    assert "1 of 2 examples (example 2: division by zero)" in rendered.notes[0]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% if %}", "cannot be read"),
        ("{{ raise_exception('Roles must\nalternate') }}", "example 1: Roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{% for _ in range(99999) %}many words{% endfor %}", "writes more than"),
        ("{# nothing #}", "writes nothing"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(template, cause):
    rendered = chats(template)
    assert rendered.raw == [True]
    assert cause in rendered.notes[0]
    assert "\n" not in rendered.notes[0]


def test_a_long_example_is_not_taken_for_a_runaway_template():
    assert render(TURNS, [{**USER, "content": "word " * 100_000}]).count("word") == 100_000


def test_raw_prompt():
    turns = [("system", "Be brief."), ("user", "1 + 1?"), ("assistant", "2"), ("user", "2 + 2?")]
    example = Example([{"role": role, "content": text} for role, text in turns], None)
    assert raw_prompt(example) == "Be brief.\nQuestion: 1 + 1?\nAnswer: 2\nQuestion: 2 + 2?\nAnswer:"


@pytest.mark.skipif("GGUFPROBE_TEMPLATES" not in os.environ, reason="GGUFPROBE_TEMPLATES names no folder of templates")
@pytest.mark.parametrize("reasoning", [None, True, False])
def test_the_engines_templates(reasoning):
    paths = Path(os.environ["GGUFPROBE_TEMPLATES"]).glob("*.jinja")
    for_chat = [path for path in paths if not path.stem.endswith("-tts") and "translate" not in path.stem]
    assert for_chat
    examples = [
        Example([SYSTEM, USER], None),
        Example([SYSTEM, USER], None, TOOLS),
        Example([SYSTEM, *HISTORY], None, TOOLS),
    ]
    for path in for_chat:
        rendered = render_chats(Template(path.read_text(encoding="utf-8"), "<s>", "</s>"), examples, reasoning)
        assert not any(rendered.raw), path.name
        assert all("Be brief." in prompt for prompt in rendered.prompts), path.name
        assert ("tide" in rendered.prompts[1]) != rendered.tools_unseen, path.name
        assert all(text in rendered.prompts[2] for text in ("Bergen", "At noon")), path.name
        assert reasoning is not False or not any(map(opens_thinking, rendered.prompts)), path.name
