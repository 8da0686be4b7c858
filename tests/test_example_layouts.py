"""The layouts of public data sets and of other tools' exports. The rows themselves are made up."""

import json

import pytest
import regex

from ggufprobe.base.errors import InputError
from ggufprobe.examples.reading import read_examples

ASK = {"role": "user", "content": "Seven sixes?"}
PASSAGE = "The night bus to Orme leaves from the old market."
METALS = ["neon", "zinc", "argon"]


def one(row, **settings):
    [example] = read_examples([row], **settings).examples
    return example


def keyed(keys, column="options", options=METALS, **settings):
    rows = [{"question": "Which?", column: options, "answer": key} for key in keys]
    return "".join(example.expected for example in read_examples(rows, **settings).examples)


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": "human", "value": "Seven sixes?"}, {"from": "gpt", "value": "42"}]},
        {"input": [ASK], "ideal": ["42"]},
        {"input": repr([ASK]), "ideal": 42},
        {"prompt": [ASK], "completion": [{"role": "assistant", "content": "42"}]},
        {"prompt": "Seven sixes?", "messages": [ASK, {"role": "assistant", "content": "42"}], "prompt_id": "a1"},
        {"question": "Seven sixes?", "answer": "It is 7*6=<<7*6=42>>42.\n#### 42"},
        {"problem": "Seven sixes?", "level": "Level 1", "solution": "So it is $\\boxed{42}$."},
        {"problem": "Seven sixes?", "solution": "We add six to itself seven times over.", "answer": "42"},
        {"question": "Seven sixes?", "response": "I think that it may be 41.", "expected": "42"},
        {"instruction": "Seven sixes?", "input": "", "output": "42", "text": "### Task: Seven sixes? ### Reply: 42"},
        {"inputs": {"question": "Seven sixes?"}, "outputs": {"answer": "42"}},
    ],
)
def test_layouts_of_one_question(row):
    example = one(row)
    assert (example.messages, example.expected, example.also_accepted) == ([ASK], "42", ())


def test_only_a_marked_result_is_taken_from_a_solution():
    assert one({"problem": "Half?", "solution": r"It is \boxed{\frac{1}{2}}."}).expected == r"\frac{1}{2}"
    assert one({"prompt": "Write.", "output": "Text\n#### Heading\nMore"}).expected == "Text\n#### Heading\nMore"


def test_batch_requests():
    body = {"model": "m", "messages": [ASK], "max_tokens": 9, "response_format": {"type": "text"}}
    line = {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": body}
    read = read_examples([line])
    assert (read.examples[0].messages, read.examples[0].expected) == ([ASK], None)
    assert read.left == ["custom_id", "method", "url", "model", "max_tokens"]
    responses = {"input": "Seven sixes?", "instructions": "Be brief."}
    assert one({**line, "body": responses}).messages == [{"role": "system", "content": "Be brief."}, ASK]
    form = {"type": "json_schema"}
    for constrained in ({**body, "response_format": form}, {**responses, "text": {"format": form}}):
        with pytest.raises(InputError, match="response_format asks for"):
            one({**line, "body": constrained})
        assert one({**line, "body": constrained}, columns="ignore=response_format").prompt == "Seven sixes?"


def test_passages_and_accepted_answers():
    answers = {"text": ["the old market", "old market", "old market"], "answer_start": [34, 38, 38]}
    read = read_examples([{"id": "1", "title": "Orme", "context": PASSAGE, "question": "Whence?", "answers": answers}])
    [example] = read.examples
    assert example.prompt == f"{PASSAGE}\n\nWhence?"
    assert (example.expected, example.also_accepted) == ("the old market", ("old market",))
    assert read.used == {"context": "context", "question": "prompt", "answers": "expected (any one of a list)"}
    assert read.left == ["id", "title"]
    questions = [{"question": "Whence?", "answers": [{"text": text, "answer_start": 0} for text in answers["text"]]}]
    nested = {"version": "1.1", "data": [{"title": "Orme", "paragraphs": [{"context": PASSAGE, "qas": questions}]}]}
    assert read_examples(nested).examples == [example]
    assert one({"instruction": "Sum up.", "context": PASSAGE, "response": "x"}).prompt == f"Sum up.\n\n{PASSAGE}"
    assert one({"passage": PASSAGE, "question": "is it a bus", "answer": True}).expected == "true"
    assert one({"premise": "A.", "hypothesis": "B.", "label": "neutral"}).prompt == "premise: A.\n\nhypothesis: B."


@pytest.mark.parametrize(
    "cells",
    [
        {"answer": ["Rome", "Roma"]},
        {"answers": "['Rome' 'Roma']"},
        {"expected": '["Rome", "Roma"]'},
        {"answer": {"value": "Rome", "aliases": ["Roma", "Rome"], "type": "WikipediaEntity"}},
        {"answer": "Rome", "aliases": ["Roma"]},
    ],
)
def test_lists_of_accepted_answers(cells):
    example = one({"question": "Capital of Italy?", **cells})
    assert (example.expected, example.also_accepted) == ("Rome", ("Roma",))


@pytest.mark.parametrize(
    ("prompt", "as_json"),
    [("List the metals here: zinc, neon, tin", False), ("Zinc, neon, tin. Name all metals.", False), ("Metals?", True)],
)
def test_one_item_does_not_do_where_a_list_is_asked_for(prompt, as_json):
    example = one({"prompt": prompt, "expected": ["zinc", "tin"]}, as_json=as_json)
    assert (example.expected, example.also_accepted) == ('["zinc", "tin"]', ())


def test_a_label_that_is_typed_in_several_ways_is_listed_once():
    labels = ["SPAM", "spam", "spam.", "spam", "ｓｐａｍ", "ham"]
    examples = read_examples([{"text": "Hello.", "label": label} for label in labels]).examples
    assert "Is this text ham or spam? " in examples[0].prompt


def test_a_list_that_is_itself_the_answer():
    assert one({"prompt": "Give the names as JSON.", "expected": ["a", "b"]}).expected == '["a", "b"]'
    assert one({"prompt": "Sort 2, 1.", "expected": [1, 2]}).expected == "[1, 2]"
    assert one({"prompt": "Names?", "expected": ["a", "b"]}, columns="json=expected").expected == '["a", "b"]'


@pytest.mark.parametrize(
    "cells",
    [
        {"choices": METALS, "answer": 1},
        {"choices": "['neon' 'zinc'\n 'argon']", "answer": "1"},
        {"choices": {"text": METALS, "label": ["A", "B", "C"]}, "answerKey": "B"},
        {"choices": {"text": METALS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": "{'text': array(['neon', 'zinc', 'argon'], dtype=object), 'label': array([1, 2, 3])}", "answer": 2},
        {"question": {"stem": "Which?", "choices": [{"text": text} for text in METALS]}, "answerKey": "B"},
        {"options": dict(zip("ABC", METALS, strict=True)), "answer": "Zinc"},
        {"options": ["A) neon", "B) zinc", "C) argon"], "correct": "(b)"},
        {"options": "A. neon B. zinc C. argon", "answer": "B. zinc"},
        {"options": "neon | zinc | argon", "answer": "zinc"},
        {"C": "argon", "A": "neon", "B": "zinc", "D": "", "answer": "B"},
        {"target_scores": {"neon": 0, "zinc": 1, "argon": 0}},
        {"option_1": "neon", "option_2": "zinc", "option_3": "argon", "label": "zinc"},
    ],
)
def test_options_reach_the_model(cells):
    example = one({"question": "Which?", **cells})
    assert example.prompt == "Which?\n\nA. neon\nB. zinc\nC. argon\n\nAnswer with the letter of the right option."
    assert (example.expected, example.options) == ("B", tuple(METALS))


def test_endings_and_distractors():
    start = "A man stands on a roof with a ladder."
    row = {"ind": 4, "ctx_a": start, "ctx_b": "he", "ctx": f"{start} He", "endings": ["sits.", "flies."], "label": "0"}
    assert (one(row).options, one(row).expected) == (("sits.", "flies."), "A")
    example = one({"question": "Which?", "distractor1": "neon", "distractor2": "argon", "correct_answer": "zinc"})
    assert (example.options, example.expected) == (("argon", "neon", "zinc"), "C")


def test_the_whole_file_settles_how_options_are_counted():
    assert keyed([1, 0]) == "BA"
    assert keyed([1, 3]) == keyed([1, 3], "choices") == "AC"
    assert keyed(["A", "zinc"]) == "AB"
    assert keyed([20, 10], options=[10, 20]) == "BA"
    assert keyed([1, 2], columns="index0=answer") == "BC"
    assert keyed([1, 2], "choices", columns="index1=answer") == "AB"
    read = read_examples([{"question": "Which?", "choices": METALS, "answer": 1}])
    assert read.used["answer"] == "expected (option's number, from 0)"


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ([1, 2], METALS, "from 0 or the option's number, from 1.*index0=NAME"),
        ([2], [2, 4, 6], "could be the option's text or"),
        ([0, 1, 3], METALS, "Example 3: the answer '3' does not name one of its 3 options"),
        (["A", "D"], METALS, "Example 2: the answer 'D'"),
        (["B. neon"], METALS, "does not name one"),
        ([["A", "B"]], METALS, "takes one answer"),
        (["A"], "neon or zinc", "not a list of options"),
        (["A"], list(range(27)), "2 to 26 options"),
    ],
)
def test_an_unclear_key_is_refused(keys, options, message):
    with pytest.raises(InputError, match=message):
        keyed(keys, options=options)


def test_texts_to_classify_get_an_instruction_unless_they_have_one():
    rows = [{"text": "Loved it.", "label": 1, "label_text": "good"}, {"text": "Dull.", "label": 0, "label_text": "bad"}]
    read = read_examples(rows)
    assert "Loved it." in read.examples[0].prompt and "bad or good?" in read.examples[0].prompt
    assert ([example.expected for example in read.examples], read.left) == (["good", "bad"], ["label"])
    assert read_examples(rows, system="Good or bad?").examples[0].prompt == "Loved it."
    told = [{**row, "text": f"Good or bad? {row['text']}"} for row in rows]
    assert read_examples(told).examples[0].prompt == "Good or bad? Loved it."
    sums = [{"prompt": f"{n} + 0?", "expected": n % 2} for n in range(8)]
    assert read_examples(sums).examples[0].prompt == "0 + 0?"


def test_one_system_prompt_for_all_keeps_an_examples_own():
    rows = [{"prompt": "a"}, {"prompt": "b", "system": "Own."}, [{"role": "system", "content": "Own."}, ASK]]
    read = read_examples(rows, system="For all.\n").examples
    assert [example.messages[0]["content"] for example in read] == ["For all.", *["For all.\n\nOwn."] * 2]
    assert [len(example.messages) for example in read] == [2, 2, 2]


@pytest.mark.parametrize(
    "texts", [(PASSAGE, PASSAGE.upper()), ("夜行バスは古い市場から出ます。", "猫は納屋の中で静かに眠っています。")]
)
def test_an_unknown_column_of_long_text_is_never_dropped(texts):
    rows = [{"question": "Whence?", "answer": "x", "Hint": text, "Tier": len(text), "Terms": PASSAGE} for text in texts]
    with pytest.raises(InputError, match=r"long text or options under 'Hint'.*--columns context=Hint"):
        read_examples(rows)
    assert read_examples(rows, columns="context=hint").examples[0].prompt == f"{texts[0]}\n\nWhence?"
    assert read_examples(rows, columns={"ignore": "Hint"}).left == ["Hint", "Tier", "Terms"]


def test_columns_names_come_before_the_usual_ones(tmp_path):
    (tmp_path / "a.csv").write_text("Quiz\nFrage,X,Y,answer,Lösung\nWas?,ja,nein,7,ja\n", encoding="utf-8")
    read = read_examples(tmp_path / "a.csv", columns="prompt=Frage, options=Y,X, expected=lösung")
    assert (read.examples[0].options, read.examples[0].expected, read.left) == (("nein", "ja"), "B", ["answer"])
    for columns, message in [
        ("Frage", "takes ROLE=COLUMN"),
        ("Frage=prompt", "The roles are prompt"),
        ("prompt=Frage,expected=Antwort", "names 'Antwort'.*It has 'Frage'"),
        ("prompt=Frage,expected=Frage", "two roles"),
        ("prompt=Frage,index0=answer", "counts options, but there are none"),
    ]:
        with pytest.raises(InputError, match=message):
            read_examples(tmp_path / "a.csv", columns=columns)


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("Lima", ("exact", "Lima", ())),
        ("note: 5", ("exact", "note: 5", ())),
        ("icontains: lisbon", ("icontains", "lisbon", ())),
        ("contains-any: red, blue", ("contains", "red", ("blue",))),
        ("starts-with:Yes", ("starts-with", "Yes", ())),
        (r"regex: \d{2}", ("regex", r"\d{2}", ())),
    ],
)
def test_an_assertion_sets_the_match(written, wanted):
    example = one({"question": "Q?", "__expected": written})
    assert (example.match, example.expected, example.also_accepted) == wanted


def test_a_reply_must_pass_every_assertion():
    checks = [{"type": "icontains-all", "value": ["a.b", "red"]}, {"type": "not-contains", "value": "Sorry"}]
    example = one({"description": PASSAGE, "vars": {"language": "French", "input": "Hi"}, "assert": checks})
    assert (example.prompt, example.match) == ("language: French\n\nHi", "regex")
    replies = ["RED\na.b", "red a.b sorry", "red", "red axb", "red a.b\nSorry"]
    assert [bool(regex.search(example.expected, reply)) for reply in replies] == [True, True, False, False, False]
    example = one({"vars": {"question": "Q?"}, "assert": [{"type": "equals", "value": {"a": 1}}]})
    assert (example.match, json.loads(example.expected)) == ("json", {"a": 1})


@pytest.mark.parametrize(
    "written",
    ["llm-rubric: is kind", "is-json", "similar(0.8):Hi", "javascript: true", "file://a.py", "contains: {{x}}"],
)
def test_an_assertion_that_cannot_be_checked_is_refused(written):
    with pytest.raises(InputError, match=f"the assertion '{regex.match('[a-z-]+', written)[0]}'"):
        one({"question": "Q?", "__expected": written})
