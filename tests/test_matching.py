"""The replies here are model-labelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufprobe.base.errors import InputError
from ggufprobe.examples import matching
from ggufprobe.examples.example import Example
from ggufprobe.examples.matching import agree, is_loop, judge_for
from ggufprobe.examples.thinking import final_answer, opens_thinking

MOODS = ["good", "bad", "very bad"]
METALS = ("neon", "cobalt", "Vitamin A", "none of these")


def asked(expected, prompt="Well?", **fields):
    return Example([{"role": "user", "content": prompt}], expected, **fields)


def read(reply, expected, prompt="Well?", *, mode="auto", labels=(), cut_off=False, thinking_open=False, **fields):
    example = asked(expected, prompt, **fields)
    judge = judge_for(mode, [example, *map(asked, [*labels] * 2)])
    return judge.read(example, reply, cut_off=cut_off, thinking_open=thinking_open)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The capital of France is Paris.", "Paris"),
        ("**paris**", "Paris."),
        ("Pacific, of course.", "The Pacific"),
        ("It’s New\u00a0York", "new york"),
        ("23 times 45 is 1,035.", "1035"),
        ("23 x 45 = 1035", "1,035"),
        ("23*45=1035", "1035.0"),
        ("1035 is the product of 23 and 45.", "1035"),
        ("1035\n\nBecause 20 * 45 = 900 and 3 * 45 = 135.", "1035"),
        (r"So $\boxed{1{,}035}$, in 2 steps.", "1035"),
        ("The answer is **12**. A week has 7 days.", "12"),
        ("seven", "7"),
        ("Just one.", "1"),
        ("42. That is all.", "42"),
        ("There are 7 days in one week.", "seven"),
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
        ("There are 7 days in a week.", "7"),
        ("1. 20 * 45 = 900\n2. 3 * 45 = 135\n3. 900 + 135 = 1035", "1035"),
        ("She has 16 - 3 = 13 eggs and 29 more. So she has 42.", "42"),
        ("The answer is 12. Wait, the answer is 13.", "13"),
        ("9\nQuestion: What is 2 + 3? Answer: 5", "9"),
        ("It ended on May 8, 1945.", "1945"),
        ("1½", "1.5"),
        ("6 × 10⁻³", "0.006"),
        ("٤٢", "42"),
        ("Option A is wrong. Option B is correct.", "B"),
        ("Answer: C\nA is a gas, and so is B.", "C"),
        ("Yes, it is.", "true"),
        ("It was Jose Marti.", "José Martí"),
        (r"So $\boxed{x^2 + 1}$.", "x^2+1"),
        ("So x=-5.", "x = -5"),
        ("2x-3", "2x - 3"),
        ("GPT 4", "GPT-4"),
        ("It is 1000 km.", "1 000 km"),
        ("Sure, 2, 3, 5, which are all prime.", "2, 3, 5"),
        ("Yes, blue, usually.", "blue"),
    ],
)
def test_right(answer, expected):
    assert read(answer, expected).right is True


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("", "Paris"),
        ("A Parisian suburb", "Paris"),
        ("It is Lyon, not Paris.", "Paris"),
        ("<think>Paris", "Paris"),
        ("1234", "123"),
        ("123.4", "123"),
        ("1,123", "123"),
        ("-123", "123"),
        ("twenty-seven", "7"),
        ("2 trillion", "2"),
        ("123", "1, 2, 3"),
        ("It is 8, not 7.", "7"),
        ("It is 8 or 9.", "7"),
        ("I give it 2 out of 5.", "5"),
        ("It is 7 at first. The answer is 8.", "7"),
        ("2134", "02134"),
        ("I do not know.", "no"),
        ("Yes, there is no doubt.", "no"),
        ("B. A dog", "A"),
        ("A is tempting, but the answer is B.", "A"),
        ("Option A is wrong. Option B is correct.", "A"),
        ("日本の首都は大阪です。", "東京"),
        ("भारतीय", "भारत"),
        ("It is written in C++.", "C"),
        ('{"a": true}', '{"a": 1}'),
        ('{"a": 1, "b": 2}', '{"a": 1}'),
        ('{"outer": {"a": 1}, "cut', '{"a": 1}'),
        ('Like {"a": 1}. Answer: {"a": 2}', '{"a": 1}'),
    ],
)
def test_wrong(answer, expected):
    assert read(answer, expected).right is False


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("A spider has 8 legs and 6 eyes.", "8"),
        ("A spider has 8 legs and 6 eyes.", "6"),
        ("12 times 1 is 13.", "12"),
        ("The answer is 7 or 8.", "7"),
        ("The answer is 7. Wait, it is 8.", "7"),
        ("At least 7.", "7"),
        ("3.1416", "3.14"),
        ("50%", "0.5"),
        ("That is one of the hardest sums.", "1"),
        ("A dog is an animal.", "A"),
        ("A. Lyon\nB. Paris", "A"),
        ("No. Well, yes.", "no"),
        ("It is hardly true.", "true"),
        ("South Dakota", "Dakota"),
        ("Lovelace", "Ada Lovelace"),
        ("Is it Paris?", "Paris"),
        ("Rome, Paris, Oslo", "Paris"),
        ("red, green, blue", "red"),
        ("red, green and blue.", "blue"),
        ("2, 3, 5, 7", "2, 3, 5"),
        ("They are 1, 2, 3, 5.", "2, 3, 5"),
        ("x = -5", "x = 5"),
        ("x = 5", "x = -5"),
        ("x = .5", "x = 5"),
        ("(2, -3)", "(2, 3)"),
        ("1.5", "1, 5"),
        ("five and a half", "5"),
        ("two thirds", "2"),
        ("Many say blue, but it is green.", "blue"),
        (r"\boxed{x^2 + 1 + x}", "x^2+1"),
        ('{"a": 1} or {"a": 2}', '{"a": 1}'),
    ],
)
def test_unclear(answer, expected):
    assert read(answer, expected).right is None


def test_what_the_question_says_is_not_the_answer():
    assert read("Of her 5 she ate 2, and has 3.", "3", "She eats 2 of 5. How many now?").right
    assert read("23 × 45 = 1035\n\n23 × 40 = 920 and 23 × 5 = 115", "1035", "What is 23 * 45?").right
    assert read("9 is larger than 12.", "12", "Which is larger, 9 or 12?").right is None
    assert read("Mars beats Venus.", "Venus", "Which is larger, Mars or Venus?").right is None
    assert read("The Vasa sank in Stockholm.", "Stockholm", "The Vasa sank in Stockholm. Where did it sink?").right
    assert read("Norway chose Oslo.", "Oslo", "Which capital did Norway choose?").right


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("It is very bad.", (False, "very bad")),
        ("VERY_BAD", (False, "very bad")),
        ("Good. Nothing bad is in it.", (True, "good")),
        ("It isn't bad; it is good.", (True, "good")),
        ('{"bad": false, "label": "good"}', (True, "good")),
        ("It has good parts and bad parts.", (None, None)),
        ("It is not bad.", (None, None)),
        ("It is not good.", (False, None)),
        ("I like trains.", (False, None)),
    ],
)
def test_labels(reply, reading):
    assert read(reply, "good", labels=MOODS) == reading


def test_ratings_are_labels():
    assert read("4/5", "4", labels="12345") == read("I rate it four out of 5.", "4", labels="12345") == (True, "4")
    assert read("2 out of 5", "5", labels="12345") == (False, "2")


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ("B. cobalt", (True, "B")),
        ("It is cobalt.", (True, "B")),
        ("Vitamin A", (False, "C")),
        ("B. neon", (None, None)),
        ("I pick X.", (False, None)),
    ],
)
def test_an_option_is_given_by_letter_or_text(reply, reading):
    listed = "Which is a metal?\n" + "\n".join(f"{letter}. {text}" for letter, text in zip("ABCD", METALS, strict=True))
    assert read(reply, "B", options=METALS) == read(reply, "B", listed) == reading


def test_options_that_differ_in_a_sign_are_told_apart():
    options = ("x = 5", "x = -5")
    assert read("It is x = -5.", "A", options=options) == (False, "B")
    assert read("It is x = 5.", "B", options=options) == (False, "A")


def test_which_tasks_have_labels():
    def labels(*examples):
        return list(judge_for("auto", examples).labels)

    assert labels(*map(asked, ["Spam", "ham", "spam.", "ham"])) == ["Spam", "ham"]
    assert labels(asked("spam", "Spam or ham? Buy!"), asked("ham", "Spam or ham? Hi.")) == ["ham", "spam"]
    assert labels(asked("B", options=METALS)) == ["A", "B", "C", "D"]
    assert labels(*map(asked, ["Oslo", "Rome", "Lima"])) == []


@pytest.mark.parametrize("same", [("1,000", "1000.0"), ("Oslo.", "oslo"), ('{"a":1,"b":2}', '{"b": 2.0, "a": 1}')])
def test_equal_expected_answers_are_spelled_alike(same):
    examples = [*map(asked, same), asked("other")]
    first, second, third = map(judge_for("auto", examples).label_of, examples)
    assert first == second != third


def test_any_accepted_answer_is_right():
    assert read("It is red or so I hear", "blue").right is False
    assert read("I pick red.", "blue", also_accepted=("red",)).right
    assert read("It is 8.", "7", also_accepted=("8",)).right
    assert read("bored", "blue", also_accepted=("red",), mode="contains").right


@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        ("It is Oslo, a city on a fjord that", "Oslo", True),
        ("The answer is 12. To see why, take", "12", True),
        ("The answer is 13. To see why, take", "12", False),
        ("The answer is Bergen. It lies on", "Oslo", False),
        ("The answer is 6 ×", "12", None),
        ("The answer is 12", "12", None),
        ("The answer is 12.", "12", None),
        ("First, 3 × 2 = 6. Then we", "12", None),
        ("Let me think about which city", "Oslo", None),
        ("<think>It is Oslo, but", "Oslo", None),
        ('{"a": 1, "b', '{"a": 1}', None),
        ("the city of " * 9, "Oslo", False),
        ("<think>" + "Hmm, let me see. " * 9, "Oslo", False),
        ("Oslo. " * 9, "Oslo", True),
    ],
)
def test_cut_off_replies(reply, expected, right):
    assert read(reply, expected, cut_off=True).right is right


def test_cut_off_labels():
    assert read("bad", "good", labels=MOODS, cut_off=True) == (False, "bad")
    assert read("B", "A", options=METALS, cut_off=True) == (False, "B")
    assert read("The mood is bad. The writer says", "good", labels=MOODS, cut_off=True) == (False, "bad")
    assert read("Let us see. It starts off good and then", "good", labels=MOODS, cut_off=True) == (None, None)


def test_loops():
    assert is_loop("It is 1" + "0" * 30)
    assert is_loop("Well. " + "I am not sure of that. " * 3 + "I am no")
    assert is_loop("".join(f"{number}. Check the door\n" for number in range(1, 12)) + "12")
    assert not any(map(is_loop, ["", "1000000", "ha ha ha", "It rained. It rained. Then it stopped, and we went out."]))


@pytest.mark.parametrize(
    ("mode", "expected", "right", "wrong"),
    [
        ("exact", "Paris", " Paris\n", "paris"),
        ("contains", "paris", "A Parisian", "Lyon"),
        ("icontains", "paris", "A Parisian", "Lyon"),
        ("starts-with", "Par", "Paris", "In Paris"),
        ("number", "007", "It is 7.", "It is 70."),
        ("regex", r"^\d{3}-\d{2}$", "123-45\n", "123-456"),
        ("json", '"a"', '```json\n"a"\n```', "a"),
        ("json", "[1, 2]", "The list: [1,2]", "[2, 1]"),
    ],
)
def test_modes(mode, expected, right, wrong):
    assert read(right, expected, mode=mode).right is True
    assert read(wrong, expected, mode=mode).right is False


def test_a_cut_off_reply_is_unclear_only_if_it_could_have_become_right():
    assert read("Par", "Paris", mode="exact", cut_off=True).right is None
    assert read("Lyo", "Paris", mode="exact", cut_off=True).right is False
    assert read("Lyo", "Paris", mode="contains", cut_off=True).right is None


def test_an_examples_own_mode_wins_and_its_contains_minds_case():
    assert read("ab", "^a", mode="exact", match="regex").right is True
    assert read("oslo", "Oslo", mode="contains", match="contains").right is False


@pytest.mark.parametrize(("mode", "cause"), [("number", "number"), ("regex", "regular expression"), ("json", "JSON")])
def test_a_bad_expected_value_is_named_up_front(mode, cause):
    with pytest.raises(InputError, match=rf"Example 2 \('Second'\).* is not .*{cause}"):
        judge_for(mode, [asked("1", "First"), asked("(oops", "Second")])


def test_a_runaway_regex_is_stopped(monkeypatch):
    monkeypatch.setattr(matching, "REGEX_SECONDS", 0.2)
    with pytest.raises(InputError, match=r"Example 1.*takes over"):
        read("", r"^(\w|\w\w| )+$", mode="regex")
    with pytest.raises(InputError, match=r"^The regular expression.*takes over"):
        read("z" * 200 + "!", r"^(z|zz)+$", mode="regex")


def test_a_function_or_an_unknown_mode():
    assert read("<think>Hm.</think>Paris!", "Par", mode=str.startswith).right is True
    assert read("Paris", "Paris", mode=lambda answer, expected: None).right is None
    assert read("Lyo", "Paris", mode=str.startswith, cut_off=True).right is False
    with pytest.raises(InputError, match="auto, exact"):
        judge_for("fuzzy", [])


@given(
    st.lists(st.sampled_from([*'0179,./-e =x[]{}()"\n٣²½^İAB', "one ", "a ", "million ", "answer: ", "f("])).map(
        "".join
    ),
    st.sampled_from(["7", "0.1", "A", "no", "[7]", "?", "Ab", '{"name": "f", "arguments": {}}']),
    st.booleans(),
)
def test_no_reply_breaks_scoring(reply, expected, cut_off):
    assert read(reply, expected, reply, cut_off=cut_off).right in (True, False, None)
    assert read(expected, reply or "x", cut_off=cut_off).right in (True, False, None)
    assert agree(reply, reply)


@given(st.integers(-(10**12), 10**12))
def test_whole_numbers_match_only_themselves(number):
    assert read(f"That makes {number:,}.", str(number)).right is True
    assert read(f"That makes {number:,}.", str(number + 1)).right is False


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
        ("<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{}", False, "weather[ARGS]{}"),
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
