"""A text of any length that does not repeat, and that keeps referring to what it said long before.

It is the made-up chronicle of a harbour town. People keep their trades, streets and boats, and loans and voyages are
settled many entries later, by their names, sums and dates. A model wrote the phrases.
"""

import random
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

_SYLLABLES = (
    "al an bar bel cor dan del dor el fen gar hal is jor kel lin mar mel nor os per quin ren sil tam ul ven wil"
)
_TRADES = "baker cooper weaver pilot clerk smith brewer tailor mason doctor teacher printer carpenter rope-maker"
_GOODS = "salt wool barley timber copper tea paper glass honey iron linen coal cheese pepper tar wine oats slate"
_MEASURES = "barrels crates sacks bales chests cartloads"
_BOATS = "Heron Swallow Patience Marigold Otter Comet Thistle Lantern Petrel Fortune Linnet Harvest Juniper Falcon"
_SHADES = "Grey Little Northern Golden Old Bold Silver Restless"
_MONTHS = "January February March April May June July August September October November December"
_WEATHER = (
    "Fog lay on the water until noon|It rained without a pause|A hard wind came from the east"
    "|The day was bright and cold|Thunder was heard before dawn|The tide ran unusually high"
    "|Nothing stirred in the heat|Sleet kept most people indoors"
)
_PLANS = (
    "mend a roof|buy a second horse|pay for a wedding|open a shop|send a daughter to school|rebuild a burnt workshop"
    "|settle an older debt|dig a new well|hire an apprentice|visit a brother overseas|plant an orchard"
)
_REMARKS = (
    "Nobody had expected it|The neighbours talked of little else|Some thought it unwise|It was soon forgotten"
    "|The council took no notice|There was a supper afterwards|Opinion in the market was divided|It caused some envy"
)
_QUARRELS = "a boundary wall|a barking dog|the price of bread|a borrowed ladder|a seat in the chapel|a blocked drain"


class Person(NamedTuple):
    name: str
    trade: str
    street: str
    boat: str


def made_up_name(draw: random.Random) -> str:
    return "".join(draw.choices(_SYLLABLES.split(), k=draw.randint(2, 3))).capitalize()


def long_text(characters: int, seed: int = 0) -> str:
    """At least so many characters. A longer text begins with the shorter one."""
    entries, length = ["The Chronicle of the Harbour"], 0
    for entry in _entries(random.Random(seed)):
        entries.append(entry)
        if (length := length + len(entry)) >= characters:
            break
    return "\n\n".join(entries)


def _entries(draw: random.Random) -> Iterator[str]:
    def one(words: str) -> str:
        return draw.choice(words.split("|" if "|" in words else None))

    people: list[Person] = []
    open_matters: list[str] = []  # how each will end, written when it began
    for day in count(0, 3):
        date = f"{day % 28 + 1} {_MONTHS.split()[day // 28 % 12]} {1801 + day // 336}"
        sentences = [f"{date}. {one(_WEATHER)}."]
        for _ in range(draw.randint(1, 3)):
            chance = draw.random()
            if len(people) < 3 or chance < 0.12:
                name, street = f"{made_up_name(draw)} {made_up_name(draw)}", f"{made_up_name(draw)} Street"
                people.append(new := Person(name, one(_TRADES), street, f"{one(_SHADES)} {one(_BOATS)}"))
                sentences.append(
                    f"{name}, a {new.trade} of {draw.randint(19, 70)}, "
                    f"took a house in {street} and bought the {new.boat}."
                )
                continue
            first, second = draw.sample(people, 2)
            if open_matters and chance < 0.45:
                sentences.append(open_matters.pop(draw.randrange(len(open_matters))))
            elif chance < 0.65:
                crowns, plan = draw.randint(11, 980), one(_PLANS)
                sentences.append(f"{first.name} the {first.trade} lent {second.name} {crowns} crowns to {plan}.")
                open_matters.append(
                    f"{second.name} of {second.street}, who on {date} had borrowed from {first.name} to {plan}, "
                    f"paid back the {crowns} crowns."
                )
            elif chance < 0.85:
                cargo, port = f"{draw.randint(3, 90)} {one(_MEASURES)} of {one(_GOODS)}", f"Port {made_up_name(draw)}"
                sentences.append(f"{first.name} sailed in the {first.boat} for {port} with {cargo}.")
                open_matters.append(f"The {first.boat} came home from {port}, where {first.name} had sold the {cargo}.")
            else:
                cause = one(_QUARRELS)
                sentences.append(f"{first.name} of {first.street} fell out with {second.name} over {cause}.")
                open_matters.append(f"{second.name} the {second.trade} made peace with {first.name} about {cause}.")
        if draw.random() < 0.4:
            sentences.append(f"{one(_REMARKS)}.")
        yield " ".join(sentences)
