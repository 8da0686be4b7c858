import re
from collections import Counter

from ggufprobe.examples.builtin import CLEAR_PROMPTS, OPEN_PROMPTS, default_text, questions
from ggufprobe.examples.matching import judge_for


def test_prompts_are_distinct_and_end_in_no_space():
    assert len(set(CLEAR_PROMPTS)) == len(set(OPEN_PROMPTS)) == 12
    assert all(prompt == prompt.strip() for prompt in CLEAR_PROMPTS + OPEN_PROMPTS)


def test_questions_repeat_and_every_prefix_keeps_the_mix():
    asked = questions()
    assert asked == questions()
    assert len({example.prompt for example in asked}) == 60
    for count in range(3, 61, 3):
        assert Counter(example.group for example in asked[:count]) == {"easy": count // 3, "products": count // 3 * 2}


def test_products_are_right():
    for example in questions():
        if example.group == "products":
            first, second = re.findall(r"\b\d\d\b", example.prompt)
            assert int(example.expected) == int(first) * int(second)


def test_repeating_the_question_scores_nothing():
    judge = judge_for("auto", questions())
    for example in questions():
        assert judge.read(example, f"It is {example.expected}.", cut_off=False, thinking_open=False).right
        assert not judge.read(example, example.prompt, cut_off=False, thinking_open=False).right


def test_the_default_text_is_packaged():
    assert len(default_text()) > 20_000
