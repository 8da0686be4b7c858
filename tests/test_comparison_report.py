"""The words and the lengths of `compare`'s report, on made records."""

import itertools

from made_records import compared
from msgspec.structs import replace

from ggufprobe.records.quality import Answer, AtDepth, LabelCounts
from ggufprobe.records.record import Comparison
from ggufprobe.render.document import Paragraph, Table
from ggufprobe.render.views import cells
from ggufprobe.render.views.compare import view


def table(record, first_column, details=False):
    return next(each for each in view(record, details) if isinstance(each, Table) and each.columns[0] == first_column)


def sentences(record, details=False):
    return " ".join(each.text for each in view(record, details) if isinstance(each, Paragraph))


def on_examples():
    record = compared()
    for entry in record.models:
        entry.quality.answers = replace(entry.quality.answers, source="examples", lost=0, gained=0)
        entry.quality.odds = entry.quality.drift = None
    return record


def test_of_many_labels_those_that_changed_are_shown():
    record = on_examples()
    for entry in record.models:
        entry.quality.answers.labels = {f"label {number}": LabelCounts(5, 5, 5) for number in range(77)}
    record.models[2].quality.answers.labels["label 60"] = LabelCounts(5, 0, 0)
    rows = table(record, "label").rows
    assert (len(rows), rows[-1]) == (10, ["label 60", "5", "5 (5 right)", "5 (5 right)", "0 (0 right)"])
    assert "10 of 77 labels" in sentences(record)
    assert len(table(record, "label", details=True).rows) == 77


def test_groups_that_are_left_out_are_counted():
    record = on_examples()
    for entry in record.models:
        entry.quality.answers.details = [Answer("?", "a", "a", True, group=f"g{number}") for number in range(57)]
    assert "first 8 of 57 groups" in sentences(record)


def test_the_pairs_that_cannot_be_told_apart_are_not_all_named():
    record = on_examples()
    names = [f"file{number}" for number in range(20)]
    record.models[1:] = [replace(record.models[1], name=name) for name in names]
    record.comparisons = [Comparison(*pair, "kld", distinguishable=False) for pair in itertools.combinations(names, 2)]
    assert "; and 182 more." in sentences(record, details=True)


def test_a_file_with_no_kl_at_depth_is_not_called_the_reference():
    record = on_examples()
    for entry, kld in zip(record.models, [None, None, record.models[2].quality.kld], strict=True):
        entry.quality.depths = [AtDepth(1000, kld, 8, 7)]
    assert [row[2] for row in table(record, "tokens deep").rows][:2] == ["(ref)", "-"]


def test_the_footer_leaves_out_threads_that_are_not_known():
    assert "threads" not in cells.footer(compared()).text
