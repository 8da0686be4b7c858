"""The prompts, questions and text that are used when the user brings none. A model wrote them."""

import random
from importlib import resources

from ggufprobe.examples.example import Example

CLEAR_PROMPTS = (
    "The capital of France is the city of",
    "The story begins: once upon a",
    "Monday, Tuesday, Wednesday,",
    "A water molecule has two hydrogen atoms and one",
    "The opposite of hot is",
    "one, two, three, four,",
    "for i in",
    "The Earth revolves around the",
    "Thank you very",
    "The United States of",
    "January, February, March, April,",
    "Plants take in carbon",
)

OPEN_PROMPTS = (
    "The old lighthouse keeper opened the door and",
    "The best way to learn a language is",
    "In a hundred years, cities will",
    "To make a good soup, start by",
    "Scientists were surprised to find that",
    "My favourite memory of that summer is",
    "The trouble with most meetings is",
    "Dear neighbours, I am writing to",
    "A computer program becomes slow when",
    "On the third day of the journey, we",
    "The history of trade shows that",
    "Nobody in the village knew why",
)

_EASY = (
    ("What is the capital of France?", "Paris"),
    ("How many days are in a week?", "7"),
    ("What is the opposite of hot?", "cold"),
    ("What is the largest planet?", "Jupiter"),
    ("What is the capital of Japan?", "Tokyo"),
    ("How many legs does a dog have?", "4"),
    ("What color is a clear sky?", "blue"),
    ("What is the main language of Mexico?", "Spanish"),
    ("What is the capital of Italy?", "Rome"),
    ("How many wheels does a bicycle have?", "2"),
    ("What is the largest ocean?", "Pacific"),
    ("Which planet is closest to the Sun?", "Mercury"),
    ("What is the capital of Germany?", "Berlin"),
    ("How many sides does a triangle have?", "3"),
    ("What is the chemical symbol for gold?", "Au"),
    ("On which continent is Kenya?", "Africa"),
    ("What is the capital of Spain?", "Madrid"),
    ("What is the plural of child?", "children"),
    ("What is the highest mountain on Earth?", "Everest"),
    ("Which month comes after January?", "February"),
)
_ALSO_ACCEPTED = {"Everest": ("Mount Everest", "Mt. Everest")}
_SEED = 1


def questions() -> list[Example]:
    """Two products for each easy question, interleaved so that a shortened run keeps the mix."""
    # No factor ends in 0, which would make it a one-digit product in disguise.
    pairs = [(a, b) for a in range(11, 100) for b in range(11, a) if a % 10 and b % 10]
    products = [
        _asked(f"What is {a} * {b}? Reply with the number only.", str(a * b), "products")
        for a, b in random.Random(_SEED).sample(pairs, 2 * len(_EASY))
    ]
    easy = [_asked(question, answer, "easy") for question, answer in _EASY]
    return [example for trio in zip(easy, products[::2], products[1::2], strict=True) for example in trio]


def default_text() -> str:
    return (resources.files("ggufprobe.examples") / "data" / "text.txt").read_text(encoding="utf-8")


def _asked(question: str, answer: str, group: str) -> Example:
    return Example(
        [{"role": "user", "content": question}], answer, group=group, also_accepted=_ALSO_ACCEPTED.get(answer, ())
    )
