"""What limits decode, and what would help, in one sentence."""

from collections import defaultdict
from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.speed import Speed
from ggufprobe.render.views import cells

MOST_NAMED = 4
VERDICTS = {
    "memory": "is limited by memory speed (it uses {} of the bandwidth)",
    "mixed": "is partly limited by memory speed (it uses {} of the bandwidth)",
    "compute": "is not limited by memory speed (it uses {} of the bandwidth)",
    "network": "is limited by the network (about {} of its time)",
    "disk": "is limited by the disk",
}
# By verdict, and by where the weights sit. "" is anywhere else.
HELP = {
    ("memory", "processor"): "a smaller file would be faster, and more cores would not",
    ("memory", ""): "a smaller file would be faster",
    ("mixed", "processor"): "a smaller file or more cores would each help somewhat",
    ("mixed", ""): "a smaller file would help somewhat",
    ("compute", "processor"): "more cores or a format that is simpler to unpack would help, and a smaller file may not",
    ("compute", "GPU"): (
        "the GPU spends the rest on unpacking and on small operations, so a smaller file or more cores would gain "
        "little, and a draft model or several requests at once would use it better"
    ),
    ("compute", ""): "faster devices or a format that is simpler to unpack would help, and a smaller file may not",
    **dict.fromkeys(
        [("memory", "both"), ("mixed", "both"), ("compute", "both")],
        "part of the model is in RAM, so a smaller file or context that lets more of it onto the GPU would help most",
    ),
    ("network", ""): "a faster link, fewer servers, or no layer split between machines would help",
    ("disk", ""): "free more memory, or take a smaller file",
}


def sentences(record: Record) -> Iterator[str]:
    """One for each verdict, from each entry's first decode test."""
    names = cells.names_of(record)
    groups: dict[tuple[str, str], list[tuple[str, float | None]]] = defaultdict(list)
    for entry in record.models:
        if row := next((row for row in entry.speed if row.bound), None):
            assert row.bound
            advice = HELP.get((row.bound, _seat(entry, row))) or HELP[row.bound, ""]
            share = row.network_share if row.bound == "network" else row.ceiling_share
            groups[row.bound, advice].append((names[entry.name], share))
    for (bound, advice), members in groups.items():
        who = [name for name, _ in members]
        shares = sorted(share for _, share in members if share is not None)
        span = " to ".join(dict.fromkeys(map(units.percent, shares[:1] + shares[-1:])))
        named = ", ".join(who) if len(who) <= MOST_NAMED else f"{who[0]} and {len(who) - 1} others"
        subject = "Decode" if len(who) == len(names) else f"With {named}, decode"
        yield f"{subject} {VERDICTS[bound].format(span)}: {advice}."


def _seat(entry: Entry, row: Speed) -> str:
    if not row.device_share:
        return "processor"
    if "RPC" in (entry.backend or "").split(","):  # a server does not say whether it lends a GPU
        return ""
    return "GPU" if row.device_share > 0.999 else "both"
