import json
import os

import pytest

from ggufprobe.base.errors import InputError
from ggufprobe.examples import reading, user_text
from ggufprobe.examples.example import Example
from ggufprobe.examples.reading import read_examples
from ggufprobe.examples.user_text import read_prompts, read_text

USER = {"role": "user", "content": "Hi"}
CLEAN = [
    Example([{"role": "user", "content": "Café, in English?"}], "coffee"),
    Example([{"role": "user", "content": "6 * 7?"}], "42"),
]


@pytest.fixture
def saved(tmp_path):
    """A file without a suffix, as a pipe has none."""

    def save(content):
        (tmp_path / "task").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "task"

    return save


@pytest.mark.parametrize(
    "content",
    [
        'prompt,expected\n"Café, in English?",coffee\n6 * 7?,42',
        "\ufeffQuestion;ANSWER\r\nCafé, in English?;coffee\r\n;\r\n\r\n6 * 7?;42\r\n",
        "[Draft] My test, v2;;\n;;\n;Input ; Output;\n;Café, in English?;coffee;\n;6 * 7?;42;\n",
        "id\tExpected answer\tprompt\r1\tcoffee\tCafé, in English?\r2\t42\t6 * 7?\r",
        'prompt, expected\n"Café, in English?", "coffee"\nprompt, expected\n6 * 7?, 42\n',
        '{"prompt": "Café, in English?", "expected": "coffee"}\n\n{"Question": "6 * 7?", "Answer": 42.0}\n',
        '[{"input": "Café, in English?", "output": "coffee"},\n {"input": "6 * 7?", "output": 42, "system": null}]',
        '{"data": [{"input": "Café, in English?", "output": "coffee"}, {"input": "6 * 7?", "output": 42}]}',
    ],
)
def test_every_way_of_saving_gives_the_same_examples(saved, content):
    assert read_examples(saved(content)) == CLEAN


def test_a_cell_may_hold_lines_and_a_whole_document(saved):
    prompt = "line\n" * 40_000 + "end"
    assert read_examples(saved(f'prompt,expected\n"{prompt}",ok\n'))[0].prompt == prompt


def test_system_instruction_and_json_answers():
    rows = [
        {"system": "Be brief.", "instruction": "Translate.", "input": "Hi", "output": {"é": [1, True]}},
        {"prompt": "Hi", "expected": 0},
        {"prompt": "Hi", "expected": False},
    ]
    read = read_examples(rows)
    assert [turn["content"] for turn in read[0].messages] == ["Be brief.", "Translate.\n\nHi"]
    assert [example.expected for example in read] == ['{"é": [1, true]}', "0", "false"]


def test_the_last_assistant_message_is_the_expected_answer():
    messages = [USER, {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "Bye"}]
    row = {"messages": [*messages, {"role": "assistant", "content": [{"type": "text", "text": "Bye!"}]}]}
    assert read_examples([row]) == [Example(messages, "Bye!")]
    assert read_examples([row])[0].prompt == "Bye"


def test_tools_and_an_expected_call():
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    answer = {"role": "assistant", "content": None, "tool_calls": [call]}
    [example] = read_examples([{"messages": [USER, answer], "tools": '[{"name": "add"}]'}])
    assert json.loads(example.expected) == {"name": "add", "arguments": {"a": 1}}
    assert example.tools == [{"type": "function", "function": {"name": "add"}}]


def test_expected_answers_are_optional(saved):
    assert read_examples(saved("id,prompt\n1,Hi\n")) == [Example([USER], None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Hi,there\n", "no header row"),
        ("prompt,expected\n", "no examples"),
        ("Title\nprompt,expected\na,\nb,2\n", "row 3: there is no expected answer"),
        ("prompt,expected\n,1\n", "row 2: there is no prompt"),
        ("prompt,expected\nHello, you,1\n", "row 2, has more cells"),
        ('prompt,expected\na,1\n"b,2\nc,3\n', "row 3, has a stray or unclosed quote"),
        ("prompt,expected,Expected\na,1,2\n", "two columns named 'expected'"),
        ("question,input,answer\na,b,1\n", "'question' and 'input' could both"),
        ("prompt,solution\na,1\n", "there is 'solution'"),
        ("prompt;expected\na;1,035\n", "row 2: 1,035 could mean 1035 or a decimal"),
        ('{"prompt": "a"}\n{"prompt": }\n', "line 2, is not valid JSON"),
        ('{"prompt": "a", "prompt": "b"}', "'prompt' twice"),
        ('{"prompt": "\\ud83d"}', "cannot be written as text"),
        ('["a"]', "example 1: this is not an object"),
        pytest.param("[" * 100_000, "cannot be used", id="nested"),
        ('{"messages": [{"role": "robot", "content": "a"}]}', "role 'robot'"),
        ('{"messages": [{"role": "assistant", "content": "a"}]}', "nothing from the user"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "not text"),
        ("prompt\ncafé\n".encode("cp1252"), "line 2, is not UTF-8.*CSV UTF-8"),
        ("prompt\ncafe\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_examples(saved(content))


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_examples(path)


def test_limits(saved, monkeypatch):
    with pytest.raises(InputError, match="more than 10,000 examples"):
        read_examples(saved("prompt\n" + "a\n" * (reading.MAX_EXAMPLES + 1)))
    with pytest.raises(InputError, match="limit is 10,000"):
        read_prompts(["a"] * (user_text.MAX_PROMPTS + 1))
    monkeypatch.setattr(user_text, "MAX_BYTES", 4)
    assert read_text(saved("1234")) == "1234"
    with pytest.raises(InputError, match="over the limit"):
        read_text(saved("12345"))


def test_text_keeps_all_but_its_line_ends(saved):
    assert read_text(saved("\ufeff a \r\n\r\nb\rc\n")) == " a \n\nb\nc\n"


def test_prompts(saved):
    assert read_prompts(saved("Once upon a \r\n\r\n  \r\nThe end\r\n")) == ["Once upon a", "The end"]
    assert read_prompts(["def f():\n    return ", ""]) == ["def f():\n    return"]
    for bad in ([" "], [1]):
        with pytest.raises(InputError, match="list of prompts"):
            read_prompts(bad)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no /dev/fd")
def test_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"prompt\nHi\n")
    os.close(writing)
    with os.fdopen(reading):
        assert read_examples(f"/dev/fd/{reading}") == [Example([USER], None)]
