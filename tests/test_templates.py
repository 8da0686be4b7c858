import pytest

from ggufprobe.base.errors import InputError
from ggufprobe.examples.reading import read_examples
from ggufprobe.examples.templates import raw_prompt, render_chats

TURNS = """\
{% for turn in messages %}
    {% if turn.role == 'tool' %}{% continue %}{% endif %}
[{{ turn.role }}]{% generation %}{{ turn.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""


def render(template, reasoning=None, **row):
    examples = read_examples([{"prompt": "Hi", **row}])
    return render_chats(template, examples, bos="<s>", eos="</s>", reasoning=reasoning)[0]


def test_a_chat():
    assert (
        render("{{ bos_token }}" + TURNS, system="Be brief.") == "<s>[system]Be brief.</s>\n[user]Hi</s>\n[assistant]"
    )


def test_tools_keep_their_order_and_characters():
    text = render("{{ tools[0].function | tojson }}", tools=[{"name": "f", "description": "a<b & é"}])
    assert text == '{"name": "f", "description": "a<b & é"}'


def test_the_date_is_fixed():
    assert render("{{ strftime_now('%Y-%m-%d') }}") == "2025-01-15"


@pytest.mark.parametrize(("reasoning", "text"), [(None, "unset"), (True, "True"), (False, "False")])
def test_reasoning_reaches_the_template(reasoning, text):
    assert render("{{ enable_thinking | default('unset') }}", reasoning) == text


def test_a_forced_thinking_block_is_closed_only_when_reasoning_is_off():
    template = "{{ '<think>\n' }}"
    assert render(template, False) == "<think>\n\n</think>\n\n"
    assert render(template, True) == render(template, None) == "<think>\n"


def test_a_refused_system_message_joins_the_first_user_message():
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TURNS
    examples = read_examples([{"prompt": "Hi", "system": "Be brief."}])
    assert render_chats(template, examples, bos="", eos="", reasoning=None) == ["[user]Be brief.\n\nHi\n[assistant]"]
    assert examples[0].prompt == "Hi"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% if %}", "cannot be read"),
        ("{{ raise_exception('Roles must\nalternate') }}", "example 1: Roles must alternate"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{% for _ in range(99999) %}many words{% endfor %}", "writes more than"),
        ("{# nothing #}", "writes nothing"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(template, cause):
    with pytest.raises(InputError, match=cause) as caught:
        render(template)
    assert "\n" not in str(caught.value)


def test_a_long_example_is_not_taken_for_a_runaway_template():
    assert render(TURNS, prompt="word " * 100_000).count("word") == 100_000


def test_raw_prompt():
    turns = [("system", "Be brief."), ("user", "1 + 1?"), ("assistant", "2"), ("user", "2 + 2?")]
    [example] = read_examples([{"messages": [{"role": role, "content": text} for role, text in turns]}])
    assert raw_prompt(example) == "Be brief.\nQuestion: 1 + 1?\nAnswer: 2\nQuestion: 2 + 2?\nAnswer:"
