import json
from pathlib import Path

import pytest
from made_records import HOSTILE, bench, compared

from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.records import store
from ggufprobe.records.store import SavedRun, read_record, to_json
from ggufprobe.render.output import to_text

TESTS = Path(__file__).parent


def test_a_run_is_saved_as_it_goes_in_a_file_of_its_own():
    record = bench(50)
    run, other = SavedRun(record), SavedRun(record)
    run.update()
    record.notes.append("the second part")
    run.update()
    assert read_record(run.path) == record
    assert run.path != other.path
    assert list(run.path.parent.iterdir()) == [run.path]


def test_an_unwritable_data_folder_names_the_remedy(tmp_path):
    (tmp_path / "data").write_text("a file where the folder should be")
    with pytest.raises(ResourceError, match="GGUFPROBE_DATA"):
        SavedRun(bench(50)).update()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_text_survives_json_and_a_shell_redirect(tmp_path, encoding):
    record = compared(HOSTILE + "模型😀\x9b\x7f")
    text = to_json(record)
    assert text.isascii()
    (tmp_path / "r.json").write_text(text, encoding, newline="\r\n")
    assert read_record(tmp_path / "r.json") == record


def test_a_name_that_is_not_utf8_is_saved_spelled_out():
    assert json.loads(to_json(bench(50, name="a\udcff")))["models"][0]["name"] == r"a\udcff"


def test_unknown_keys_are_skipped(tmp_path):
    (tmp_path / "r.json").write_text('{"schema": 1, "command": "fit", "new": 1, "models": [{"name": "a", "new": []}]}')
    assert read_record(tmp_path / "r.json").models[0].name == "a"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        (b"GGUF\x03\0\0\0", "is a model"),
        (b"\xc3\x28", "not UTF-8"),
        (b'{"schema": 1, "comm', "truncated"),
        (b"[1]", "not a record"),
        (b'{"command": "bench"}', "`schema`"),
        (b'{"schema": 2, "models": "now text"}', "schema 2, newer.*Upgrade"),
        (b'{"schema": 0, "command": "bench"}', "schema 0"),
        (b'{"schema": 1, "command": "os.path"}', "unknown command"),
        (b'{"schema": 1, "command": "fit", "models": [{"name": 3}]}', r"models\[0\].name"),
        pytest.param(b'{"x": ' + b"[" * 100_000, "damaged", id="deep"),
        pytest.param(b" " * 1_000_001, "over 1 MB", id="large"),
    ],
)
def test_a_bad_file_gets_one_clear_error(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(store, "LARGEST_FILE_BYTES", 1_000_000)
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_record(tmp_path / "r.json")


def test_the_documented_schema_is_current(cli):
    documented = (TESTS.parent / "docs" / "record.schema.json").read_text(encoding="utf-8")
    remedy = "Run: ggufprobe report --schema > docs/record.schema.json"
    assert json.loads(cli("report", "--schema").stdout) == json.loads(documented), remedy


def holds(whole, part):
    """Whether every value of `part` is in `whole`, which may have gained keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("command", store.COMMANDS)
def test_a_schema_1_file_opens_whole_and_draws_in_every_format(command):
    path = TESTS / "records" / "schema-1" / f"{command}.json"
    record = read_record(path)
    assert holds(json.loads(to_text(record, "json")), json.loads(path.read_bytes()))
    for format in "table", "md":
        assert len(to_text(record, format, details=True)) >= len(to_text(record, format)) > 80
    assert f",command,,,,{record.command}\n" in to_text(record, "csv")
    assert "<table>" in to_text(record, "html")
