import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufprobe.base.errors import InputError
from ggufprobe.examples import matching
from ggufprobe.examples.matching import agree, scorer_for
from ggufprobe.examples.reading import read_examples
from ggufprobe.examples.thinking import final_answer, opens_thinking

CALL = '{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}'


def scores(mode, answer, expected, prompt="Well?"):
    return scorer_for(mode, read_examples([{"prompt": prompt, "expected": expected}]))(answer, expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The capital of France is Paris.", "Paris"),
        ("**paris**", "Paris."),
        ("It is the Pacific Ocean.", "The Pacific"),
        ("It’s New\u00a0York", "new york"),
        ("23 times 45 is 1,035.", "1035"),
        ("23 x 45 = 1035", "1,035"),
        ("23*45=1035", "1035.0"),
        ("1035 is the product of 23 and 45.", "1035"),
        ("1035\n\nBecause 20 * 45 = 900 and 3 * 45 = 135.", "1035"),
        ("1. 20 * 45 = 900\n2. 3 * 45 = 135\n3. Added up: 1035", "1035"),
        (r"So $\boxed{1{,}035}$, in 2 steps.", "1035"),
        ("The answer is **12**. A week has 7 days.", "12"),
        ("seven", "7"),
        ("Just one.", "1"),
        ("42. That is all.", "42"),
        ("There are 7 days in one week.", "seven"),
        ("There are 60 minutes in 1 hour.", "60"),
        ("A spider has 8 legs, which is 2 more than an ant.", "8"),
        ("One thousand and thirty-five", "1035"),
        ("About 2.5 million.", "2500000"),
        ("It is −4 degrees.", "-4"),
        ("10 - 14 = -4", "-4"),
        ("That costs $3.50.", "3.5"),
        ("Das sind 3,5 Liter.", "3.5"),
        ("It is 1/2.", "0.5"),
        ("The area is 25 m².", "25"),
        ("No, it is not.", "no"),
        ("The answer is no.", "No"),
        ("A", "A"),
        ("(b) the second", "B"),
        ("The answer is A because it floats.", "A"),
        ("A cat is a mammal, so C.", "C"),
        ("I think it is not A but D.", "D"),
        ("日本の首都は東京です。", "東京"),
        ("答案是42。", "42"),
        ("首都是Paris。", "Paris"),
        ("수도는 서울입니다.", "서울"),
        ("It is written in C++.", "C++"),
        ('Here:\n```json\n{"b": [1, 2.0], "a": null}\n```', '{"a": null, "b": [1, 2]}'),
        (f"<tool_call>\n{CALL}\n</tool_call>", CALL),
        (f"[TOOL_CALLS][{CALL}]", CALL),
        (f"<tool_call>{CALL}</tool_call><tool_call>{CALL}</tool_call>", f"[{CALL}, {CALL}]"),
        ('[TOOL_CALLS]weather[ARGS]{"days": 2, "city": "Oslo"}', CALL),
        ('{"type": "function", "name": "weather", "parameters": {"city": "Oslo", "days": 2}}', CALL),
    ],
)
def test_auto_accepts(answer, expected):
    assert scores("auto", answer, expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("", "Paris"),
        ("A Parisian suburb", "Paris"),
        ("It is Lyon, not Paris.", "Paris"),
        ("1234", "123"),
        ("123.4", "123"),
        ("1,123", "123"),
        ("-123", "123"),
        ("seventeen", "7"),
        ("twenty-seven", "7"),
        ("12 times 1 is 13.", "12"),
        ("23 * 45 =", "45"),
        ("20 * 45 = 900, and 900 + 135 = 1025.", "900"),
        ("It is 8, not 7.", "7"),
        ("That is one of the hardest sums.", "1"),
        ("2134", "02134"),
        ("Version 1.2.34", "1.2.3"),
        ("I do not know.", "no"),
        ("Yes, there is no doubt.", "no"),
        ("Yes. Some say no.", "no"),
        ("A dog is an animal.", "A"),
        ("B. A dog", "A"),
        ("A is tempting, but the answer is B.", "A"),
        ("日本の首都は大阪です。", "東京"),
        ("भारतीय", "भारत"),
        ("It is written in C++.", "C"),
        ('{"a": true}', '{"a": 1}'),
        ('{"a": 1, "b": 2}', '{"a": 1}'),
        ('{"outer": {"a": 1}, "cut', '{"a": 1}'),
        (CALL.replace("Oslo", "Rome"), CALL),
        ('[TOOL_CALLS]time[ARGS]{"days": 2, "city": "Oslo"}', CALL),
    ],
)
def test_auto_refuses(answer, expected):
    assert not scores("auto", answer, expected)


def test_the_questions_numbers_are_not_results():
    assert scores("auto", "3 are left, as she had 5 and the number eaten was 2.", "3", "She eats 2 of 5. How many now?")
    assert scores("auto", "12 is larger than 9.", "12", "Which is larger, 9 or 12?")
    assert not scores("auto", "9 is larger than 12.", "12", "Which is larger, 9 or 12?")


def test_among_labels_the_first_one_named_is_the_answer():
    labels = ["good", "bad", "very bad"] * 2
    score = scorer_for("auto", read_examples([{"prompt": "Rate it.", "expected": label} for label in labels]))
    assert [label for label in labels[:3] if score("Very bad, despite a good start.", label)] == ["very bad"]


@pytest.mark.parametrize(
    ("mode", "expected", "right", "wrong"),
    [
        ("exact", "Paris", " Paris\n", "paris"),
        ("contains", "paris", "A Parisian", "Lyon"),
        ("number", "007", "It is 7.", "It is 70."),
        ("regex", r"^\d{3}-\d{2}$", "123-45\n", "123-456"),
        ("json", '"a"', '```json\n"a"\n```', "a"),
        ("json", "[1, 2]", "The list: [1,2]", "[2, 1]"),
    ],
)
def test_modes(mode, expected, right, wrong):
    assert scores(mode, right, expected)
    assert not scores(mode, wrong, expected)


@pytest.mark.parametrize(("mode", "cause"), [("number", "number"), ("regex", "regular expression"), ("json", "JSON")])
def test_a_bad_expected_value_is_named_up_front(mode, cause):
    examples = read_examples([{"prompt": "First", "expected": "1"}, {"prompt": "Second", "expected": "(oops"}])
    with pytest.raises(InputError, match=rf"Example 2 \('Second'\).* is not .*{cause}"):
        scorer_for(mode, examples)


def test_a_runaway_regex_is_stopped(monkeypatch):
    monkeypatch.setattr(matching, "REGEX_SECONDS", 0.2)
    with pytest.raises(InputError, match=r"Example 1.*takes over"):
        scores("regex", "", r"^(\w|\w\w| )+$")
    with pytest.raises(InputError, match=r"^The regular expression.*takes over"):
        scores("regex", "z" * 200 + "!", r"^(z|zz)+$")


def test_a_function_or_an_unknown_mode():
    assert scorer_for(str.startswith, [])("Paris!", "Par")
    with pytest.raises(InputError, match="auto, exact"):
        scorer_for("fuzzy", [])


@given(
    st.lists(st.sampled_from([*'0179,./-e =x[]{}"\n٣²', "one ", "hundred ", "a ", "million "])).map("".join),
    st.sampled_from(["7", "A", "no", "[7]", "?"]),
)
def test_no_answer_breaks_scoring(answer, expected):
    assert scores("auto", answer, expected) in (True, False)
    assert agree(answer, answer)


@given(st.integers(-(10**12), 10**12))
def test_whole_numbers_match_only_themselves(number):
    assert scores("auto", f"That makes {number:,}.", str(number))
    assert not scores("auto", f"That makes {number:,}.", str(number + 1))


@pytest.mark.parametrize(
    ("text", "thinking_open", "answer"),
    [
        (" Paris\n", False, "Paris"),
        ("<think>Lyon?</think>\n\nParis", False, "Paris"),
        ("<think>Lyon? Paris?", False, None),
        ("Lyon?</think>Paris", True, "Paris"),
        ("Lyon?</think>Paris", False, "Paris"),
        ("Lyon? Paris?", True, None),
        ("[THINK]Lyon?[/THINK]Paris", False, "Paris"),
        ("Lyon?<|END_THINKING|><|START_RESPONSE|>Paris<|END_RESPONSE|>", True, "Paris"),
        (
            "<|channel|>analysis<|message|>Lyon?<|end|><|start|>assistant<|channel|>final<|message|>Paris",
            False,
            "Paris",
        ),
        ("<|channel|>analysis<|message|>Lyon?", False, None),
        ("<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{}", False, "weather {}"),
    ],
)
def test_final_answer(text, thinking_open, answer):
    assert final_answer(text, thinking_open) == answer


def test_opens_thinking():
    assert opens_thinking("assistant\n<think>\n")
    assert not opens_thinking("assistant\n<think>\n\n</think>\n\n")
    assert not opens_thinking("user: what does <think> mean?\nassistant:")


def test_agree():
    assert agree("paris", " Paris.")
    assert agree("1,035", "1035")
    assert agree('```json\n{"b":2,"a":1}\n```', '{"a": 1, "b": 2}')
    assert not agree("Paris is large.", "Paris is small.")
    assert not agree("It is false [1].", "It is true [1].")
    assert not agree("", "Paris")
