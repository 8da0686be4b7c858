import json
import os
import tracemalloc

import numpy as np
import pytest

from ggufprobe.base.errors import InputError
from ggufprobe.examples import user_text
from ggufprobe.examples.example import Example
from ggufprobe.examples.reading import read_examples
from ggufprobe.examples.user_text import read_prompts, read_text

USER = {"role": "user", "content": "Hi"}
CLEAN = [
    Example([{"role": "user", "content": "Café, in English?"}], "coffee"),
    Example([{"role": "user", "content": "6 * 7?"}], "42"),
]


def examples_of(source, **settings):
    return read_examples(source, **settings).examples


@pytest.fixture
def saved(tmp_path):
    """A file without a suffix, as a pipe has none."""

    def save(content, name="task"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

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
        "# Tests\n\n| **Prompt** | `expected` |\n|:--|--:|\n| Café, in English? | coffee |\n|6 * 7?|42\n\nThe end.\n",
        "prompt | expected\n--- | ---\nCafé, in English? | coffee\n\n|prompt|expected|\n|-|-|\n| 6 * 7? | 42 |\n",
        '```json\n{"v": 1, "input": {"0": "Café, in English?", "5": "6 * 7?"}, "ideal": {"5": 42, "0": "coffee"}}\n```',
        "prompt\texpected\r\nCafé, in English?\tcoffee\r\n6 * 7?\t42\r\n".encode("utf-16"),  # Excel's "Unicode Text"
        "problem|solution\nCafé, in English?|coffee\n6 * 7?|42\n",
        ',prompt,completion\n0,"Café, in English?",coffee\n1,6 * 7?,42\n',
        '{"prompt": {"0": "Café, in English?", "1": "6 * 7?"}, "target": {"0": "coffee", "1": 42}}',
        '{"0": {"prompt": "Café, in English?", "ideal": "coffee"}, "1": {"prompt": "6 * 7?", "ideal": 42}}',
        '{"columns": ["query", "response"], "index": [0,1], "data": [["Café, in English?", "coffee"], ["6 * 7?", 42]]}',
        '{"questions": ["Café, in English?", "6 * 7?"], "answers": ["coffee", "42"]}',
        '{"item": {"input": "Café, in English?", "ideal": "coffee"}}\n{"item": {"input": "6 * 7?", "ideal": "42"}}',
    ],
)
def test_every_way_of_saving_gives_the_same_examples(saved, content):
    assert examples_of(saved(content)) == CLEAN


def test_a_cell_may_hold_lines_and_a_whole_document(saved):
    prompt = "line\n" * 40_000 + "end"
    assert examples_of(saved(f'prompt,expected\n"{prompt}",ok\n'))[0].prompt == prompt


def test_system_instruction_and_json_answers():
    rows = [
        {"system": "Be brief.", "instruction": "Translate.", "input": "Hi", "output": {"é": [1, True]}},
        {"prompt": "Hi", "expected": 0},
        {"prompt": "Hi", "expected": False},
    ]
    read = examples_of(rows)
    assert [turn["content"] for turn in read[0].messages] == ["Be brief.", "Translate.\n\nHi"]
    assert [example.expected for example in read] == ['{"é": [1, true]}', "0", "false"]


def test_the_last_assistant_message_is_the_expected_answer():
    messages = [USER, {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "Bye"}]
    row = {"messages": [*messages, {"role": "assistant", "content": [{"type": "text", "text": "Bye!"}]}]}
    assert examples_of([row]) == [Example(messages, "Bye!")]
    assert examples_of([row])[0].prompt == "Bye"


def test_tools_and_an_expected_call():
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    answer = {"role": "assistant", "content": None, "tool_calls": [call]}
    [example] = examples_of([{"messages": [USER, answer], "tools": '[{"name": "add"}]'}])
    assert json.loads(example.expected) == {"name": "add", "arguments": {"a": 1}}
    assert example.tools == [{"type": "function", "function": {"name": "add"}}]


def test_expected_answers_are_optional(saved):
    assert examples_of(saved("id,prompt\n1,Hi\n")) == [Example([USER], None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Frage,Antwort\nWer?,Ich\n", "no header row.*'Frage,Antwort'.*--columns"),
        ("Who?\tMe\nWhy?\tSo\n", "no header row"),
        ('{"Frage": "Wer?"}', "nothing under prompt.*'Frage'.*--columns"),
        ('prompt,expected\n"a,1\nb,2\nA 5 inch",3\n', "row 2, has a stray quote that joins 3 rows"),
        ('prompt,expected\na,"1\nb,2"\n', "row 2, has a stray quote that joins 2 rows"),
        ("prompt,expected,note\na,1,\nIs 1,000 even?,yes,\nb,2,\n", "row 3, has more cells than the header"),
        ("prompt,expected,note\na,1\nHello, you,hi\nb,2\n", "row 3, has more cells than the other rows"),
        ("|prompt|expected|\n|-|-|\n|a|b|c|\n", "row 3, has more cells.*Write a \\|"),
        ("|prompt|expected|\n|-|-|\n|a|b|\n\n|x|y|\n|-|-|\n", "row 5, starts a table with other columns"),
        ('{"question": "What is this?", "image": "cat.png", "answer": "cat"}', "only text can be asked"),
        (b"PAR1\x15\x04\x15", "is a Parquet file.*read_parquet"),
        (b"PK\x03\x04\x14\0xl/workbook.xml", r"Excel workbook \(.xlsx\).*CSV UTF-8"),
        (b"\x1f\x8b\x08\0", "is compressed"),
        ("prompt,expected\n", "no examples"),
        ("Title\nprompt,expected\na,\nb,2\n", "row 3: there is no expected answer"),
        ("prompt,expected\n,1\nb,2\n", "row 2: there is no prompt"),
        ("prompt,expected\nHello, you,1\n", "row 2, has more cells"),
        ('prompt,expected\na,1\n"b,2\nc,3\n', "row 3, has a stray or unclosed quote"),
        ("prompt,expected,Expected\na,1,2\n", "two columns named 'expected'"),
        ("question,input,answer\na,b,1\n", "'question' and 'input' could both"),
        ("prompt,Lösung\na,1\n", "there is 'Lösung'.*--columns 'expected=Lösung'"),
        ("question,W,X,answer\na,b,c,B\nd,e,f,A\n", "letters as answers, but no options.*options=W,X"),
        ("question,candidates,answer\na,b/c,b\n", "options under 'candidates'"),
        ("question,answer1,answer2\na,b,c\n", "no expected answers, but there is 'answer1', 'answer2'"),
        ("input,task,answer\na,Put this word into French,b\nc,Put this word into French,d\n", "under 'task'"),
        ("question,subject,answer\n,law,b\n", "nothing under prompt"),
        ("Q: Who?\nA: Me\n\nQ: Why?\nA: So\n", "answers on lines of their own"),
        ('{"prompts": ["Say {{x}}"], "tests": [{"vars": {"x": 1}}]}', "promptfoo configuration"),
        ('{"prompt": {"0": "a", "note": "b"}, "expected": {"0": 1}}', "example 2: there is no expected answer"),
        ("text,category\na,x\nb,y\n", "there is 'category'"),
        ("prompt;expected\na;1,035\n", "row 2: 1,035 could mean 1035 or a decimal"),
        ('{"prompt": "a"}\n{"prompt": }\n', "line 2, is not valid JSON"),
        ('{"prompt": "a", "prompt": "b"}', "'prompt' twice"),
        ('{"prompt": "\\ud83d"}', "cannot be written as text"),
        ('[{"prompt": "a"}, 1]', "example 2: this is not an object"),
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
        examples_of(saved(content))


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            examples_of(path)


def test_limits(saved, monkeypatch):
    with pytest.raises(InputError, match="more than 10,000 examples"):
        examples_of(saved("prompt\n" + "a\n" * (user_text.MAX_PROMPTS + 1)))
    with pytest.raises(InputError, match="limit is 10,000"):
        read_prompts(["a"] * (user_text.MAX_PROMPTS + 1))
    monkeypatch.setattr(user_text, "MAX_BYTES", 4)
    assert read_text(saved("1234")) == "1234"
    with pytest.raises(InputError, match="over the limit"):
        read_text(saved("12345"))


def test_text_keeps_all_but_its_line_ends(saved):
    assert read_text(saved("\ufeff a \r\n\r\nb\rc\n")) == " a \n\nb\nc\n"


def test_a_path_may_start_at_the_home_folder(saved, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(saved("Hello").parent))
    assert read_text("~/task") == "Hello"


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
        assert examples_of(f"/dev/fd/{reading}") == [Example([USER], None)]


def test_a_plain_list_of_prompts(saved):
    prompts = ["Define these words: input, output, question", 'Say "hi", twice.', "Is 1,000 even?", "text"]
    wanted = [Example([{"role": "user", "content": prompt}], None) for prompt in prompts]
    lines = "\r\n\r\n".join(prompts)
    for source in (
        prompts,
        iter(prompts),
        {"prompts": prompts},
        saved(json.dumps(prompts), "a"),
        saved(lines, "b.txt"),
    ):
        assert examples_of(source) == wanted
    assert examples_of(saved(f"Prompts\n{lines}", "c.txt")) == wanted
    assert examples_of(saved('prompt\n"One, and\ntwo"\n'))[0].prompt == "One, and\ntwo"
    with pytest.raises(InputError, match="YAML, which is not read"):
        examples_of(saved("- vars:\n    question: Hi\n", "tests.yaml"))


def test_cells_that_only_look_like_rows(saved):
    [example] = examples_of(saved('prompt,expected\n"Hello, Ann\nWho is greeted?",Ann\n'))
    assert example.prompt == "Hello, Ann\nWho is greeted?"
    [example] = examples_of(saved('|prompt|expected|\n|-|-|\n|"ls \\| wc<br>What?|counts|\n'))
    assert example.prompt == '"ls | wc\nWhat?'


def test_a_title_is_part_of_a_text(saved):
    [example] = examples_of(saved("Class Index,Title,Description\n3,Rates rise,Banks charge more.\n"))
    assert (example.prompt, example.expected) == ("Title: Rates rise\n\nDescription: Banks charge more.", "3")


def test_a_data_frame():
    class Frame:
        columns = ("question", "answers", "system")

        def itertuples(self, index, name):
            return [("Hi", np.array(["a", "b"]), np.nan), ("Hi", np.int64(3), None)]

    assert examples_of(Frame()) == [Example([USER], "a", also_accepted=("b",)), Example([USER], "3")]


def test_an_example_that_no_context_holds_is_refused_in_little_memory(saved):
    path = saved("prompt,expected\na,1\n" + "word " * 400_000 + ",2\n")
    tracemalloc.start()
    with pytest.raises(InputError, match=r"row 3: the example has 1,999,999 characters.*more than 50,000"):
        read_examples(path, most_characters=50_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    for row in ({"expected": "x" * 11}, {"system": "x" * 9}, {"tools": [{"name": "add"}]}):
        with pytest.raises(InputError, match="cannot hold more than 10"):
            read_examples([{"prompt": "Hi", **row}], most_characters=10)
