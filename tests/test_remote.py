import errno
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from file_server import Hollow, serving_hub
from gguf_files import F32, LLAMA, PAIR, Stored, gguf_bytes, put, shards
from huggingface_hub import constants

from ggufprobe.base.errors import InputError, ProbeError, ResourceError
from ggufprobe.base.progress import Note, Step, silent
from ggufprobe.jobs.inspect import inspect
from ggufprobe.memory.standin import write_standin
from ggufprobe.render.output import to_text
from ggufprobe.sources import transfer
from ggufprobe.sources.locate import find_models, open_models
from ggufprobe.sources.runnable import find_runnable

WEIGHTS = Stored("output.weight", (1024, 1024), F32, np.random.default_rng(0).bytes(4 << 20))
BIG = gguf_bytes([*LLAMA, ("tokenizer.ggml.tokens", [f"token {n}" for n in range(30_000)])], [WEIGHTS])
SPLIT = shards("m-Q8_0", [PAIR[:1], PAIR[1:]])


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with serving_hub(monkeypatch, tmp_path / "hub") as hub:
        small = dict.fromkeys(["m-Q4_K_S.gguf", "m-BF16.gguf", "m-f16.gguf", "mmproj-f16.gguf"], gguf_bytes())
        split = {f"Q8_0/{name}": content for name, content in SPLIT.items()}
        hub.repos["o/r"] = {"README.md": b"", "m-Q4_K_M.gguf": BIG, **small, **split}
        hub.cdn.files["/m.gguf"] = BIG
        yield hub


@pytest.fixture
def web(hub):
    return hub.cdn


@pytest.fixture(params=["url", "hub"])
def name(request, web):
    return f"{web.url}/m.gguf" if request.param == "url" else "hf:o/r:q4_k_m"


def fetched(name, **options):
    return open_models(name, download=True, **options)[0]


def test_inspect_reads_only_the_header(name, web, tmp_path):
    facts = inspect(name).models[0].file
    assert (facts.bytes, facts.vocabulary, facts.complete, facts.fingerprint) == (len(BIG), 30_000, True, None)
    assert web.sent <= 2 * (len(BIG) - WEIGHTS.size)
    assert not list(tmp_path.iterdir())
    assert write_standin(open_models(name, download=False)[0], tmp_path).stat().st_size == len(BIG)


def test_a_broken_download_resumes_and_is_then_reused(name, web, tmp_path):
    web.budget = 3 << 20
    with pytest.raises(ResourceError, match="again to resume"):
        fetched(name)
    assert not list(tmp_path.rglob("*.gguf"))
    web.budget, web.sent, events = None, 0, []
    assert fetched(name, progress=events.append).path.read_bytes() == BIG
    assert web.sent < 2 << 20
    assert 1 in [event.fraction for event in events if isinstance(event, Step)]
    web.budget = 0
    assert fetched(name).path.read_bytes() == BIG


def test_a_cached_copy_serves_when_the_server_is_down(name, hub, web):
    path, events = fetched(name).path, []
    hub.status = web.status = 503
    assert fetched(name, progress=events.append).path == path
    assert any(isinstance(event, Note) and "copy" in event.text for event in events)
    for notes in find_runnable(name, silent).notes, inspect(name).models[0].notes:
        assert "may be out of date" in notes[0]


def test_two_runs_share_one_download(name, web):
    with ThreadPoolExecutor(2) as pool:
        assert [file.path.read_bytes() == BIG for file in pool.map(fetched, [name, name])] == [True, True]
    assert web.sent < 1.5 * len(BIG)


def test_a_full_disk_or_unusable_cache_leaves_nothing_to_trust(name, tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    blocked = [put(tmp_path / folder, b"") for folder in ("cache", "hub")]
    with pytest.raises(ResourceError, match=r"Cannot write.*_CACHE"):
        fetched(name)
    list(map(Path.unlink, blocked))
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    for target, fault, cause in (
        ("shutil.disk_usage", lambda path: usage, "too full"),
        ("os.fsync", no_space, "No space"),
    ):
        with monkeypatch.context() as patch, pytest.raises(ResourceError, match=cause):
            patch.setattr(target, fault)
            fetched(name)
        assert not list(tmp_path.rglob("*.gguf"))
    assert fetched(name).path.read_bytes() == BIG


@pytest.mark.parametrize("etags", [True, False])
def test_parts_of_two_versions_are_never_joined(web, etags):
    web.budget, web.etags = 3 << 20, etags
    with pytest.raises(ResourceError):
        fetched(f"{web.url}/m.gguf")
    web.budget, web.files["/m.gguf"] = None, BIG[: 1 << 20] + bytes(len(BIG) - (1 << 20))
    assert fetched(f"{web.url}/m.gguf").path.read_bytes() == web.files["/m.gguf"]


def test_a_corrupt_hub_download_is_discarded(web):
    web.corrupt = True
    with pytest.raises(ResourceError, match="checksum"):
        fetched("hf:o/r:Q4_K_M")
    web.corrupt = False
    assert fetched("hf:o/r:Q4_K_M").path.read_bytes() == BIG


def test_a_server_that_ignores_ranges_can_only_be_downloaded_from(web):
    web.ranges = False
    with pytest.raises(ResourceError, match="ignores range requests"):
        inspect(f"{web.url}/m.gguf")
    assert fetched(f"{web.url}/m.gguf").path.read_bytes() == BIG


def test_split_files(web):
    web.files |= {f"/a b/{name}": content for name, content in SPLIT.items()}
    url = f"{web.url}/a%20b/m-Q8_0-00002-of-00002.gguf?key=1"
    for name in url, "hf:o/r:Q8_0", "hf:o/r/Q8_0/m-Q8_0-00002-of-00002.gguf":
        assert inspect(name).models[0].file.weights == 49152
        assert {path.name: path.read_bytes() for path in fetched(name).paths} == SPLIT
    del web.files["/a b/m-Q8_0-00001-of-00002.gguf"]
    assert inspect(url).models[0].file.complete is False
    with pytest.raises(InputError, match="00001-of-00002"):
        fetched(url)


def test_the_hub_client_finds_what_was_downloaded():
    path = fetched("hf:o/r:F16").path
    assert Path(huggingface_hub.hf_hub_download("o/r", "m-f16.gguf", local_files_only=True)) == path
    assert not huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).warnings


def test_the_token_goes_to_the_hub_only(hub, web):
    for name in "hf:o/r:Q4_K_M", f"{hub.url}/o/r/blob/main/m-BF16.gguf", f"{web.url}/m.gguf":
        inspect(name), fetched(name)
    assert (set(hub.tokens), set(web.tokens)) == ({"Bearer hf_made_up"}, {None})


def test_credentials_and_queries_stay_out_of_the_record(web):
    base = web.url.replace("//", "//me:secret@")
    record = inspect(f"{base}/m.gguf?key=secret", f"{base}/gone.gguf?key=secret", f"{base}?key=secret")
    assert [entry.name for entry in record.models[:2]] == ["m.gguf", "gone.gguf"]
    assert "secret" not in to_text(record, "json")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("hf:o/r:Q4", r"(?s)matches no file.*hf:o/r:Q8_0\n.*hf:o/r:Q4_K_M\n"),
        ("hf:o/r@none", "revision was not found"),
        ("hf:o/r:Q2_K", r"(?s)matches no file.*hf:o/r:BF16"),
        ("hf:o/r/none.gguf", "not found"),
        ("hf:o/none", "repository was not found"),
        ("hf:o/gated", "gated"),
        ("hf:o/weights", "no GGUF files"),
        ("hf:o", "Write hf:OWNER/REPO"),
        ("hf:o/r/../x.gguf", "not a file's path"),
        ("{web}/none.gguf", "not found"),
        ("{web}/page.gguf", "web page"),
        ("{web}/nothing.gguf", "is empty"),
        ("http://", "not valid"),
    ],
)
@pytest.mark.parametrize("download", [False, True])
def test_each_failure_has_its_message(hub, web, given, cause, download):
    hub.repos |= {"o/gated": {"m.gguf": BIG}, "o/weights": {"model.safetensors": b""}}
    hub.gated.add("o/gated")
    web.files |= {"/page.gguf": b"<html>" + bytes(1 << 20), "/nothing.gguf": b""}
    with pytest.raises(InputError, match=cause):
        open_models(given.format(web=web.url), download=download)


def test_offline(name, hub, web, monkeypatch):
    for server in hub, web:
        server.shutdown()
        server.server_close()
    with pytest.raises(ResourceError, match=r"Cannot reach 127.0.0.1.*offline"):
        inspect(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ProbeError, match="HF_HUB_OFFLINE"):
        inspect("hf:o/r")


def serve(hub, *names, repo="o/x"):
    """Each file's title is its name, so that a test can tell which was read."""
    hub.repos[repo] = {
        name: gguf_bytes([("general.architecture", "clip" if "mmproj" in name else "llama"), ("general.name", name)])
        for name in names
    }


def read(name, **options):
    return find_models(name, download=False, **options)


@pytest.mark.parametrize(
    ("quant", "files", "chosen"),
    [
        (":F16", ["m-BF16.gguf", "mmproj-F16.gguf", "x-f16.gguf"], "x-f16.gguf"),
        (":F16", ["m-BF16.gguf", "mmproj-F16.gguf"], None),
        (":Q8_0", ["._m-Q8_0.gguf", "dflash-m-Q8_0.gguf", "m-mtp-Q8_0.gguf", "m.Q8_0.gguf"], "m.Q8_0.gguf"),
        (":Q6_K", ["m-Q6_K_L.gguf"], None),
        (":Q4_K_XL", ["m-UD-Q4_K_XL.gguf"], "m-UD-Q4_K_XL.gguf"),
        (":Q4_0", ["a-Q4_0.gguf", "b-Q4_0.gguf"], "a-Q4_0.gguf"),
        ("", ["m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"], "m-Q4_K_M.gguf"),
        ("", ["m-F16.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        ("", ["imatrix.gguf", "m-F16.gguf", "m-Q2_K.gguf"], "m-F16.gguf"),
    ],
)
def test_names_resolve_as_in_llama_cpp(hub, quant, files, chosen):
    serve(hub, *files)
    if chosen is None:
        with pytest.raises(InputError, match="matches no file"):
            read(f"hf:o/x{quant}")
        return
    found = read(f"hf:o/x{quant}")
    assert found.models[0].text("general.name") == chosen
    assert any(chosen in note for note in found.notes) == (quant in ("", ":Q4_0"))


def test_each_file_of_a_repository_has_a_name_that_opens_it(hub):
    files = ["m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m.Q8_0.gguf", "a/model.gguf", "b/model.gguf"]
    serve(hub, *files, "mmproj-F16.gguf", "mmproj-Q8_0.gguf", "a/mmproj-F32.gguf")
    hub.repos["o/x"] |= {"page.gguf": b"<html>", "m.Q6_K.gguf.part1of2": BIG[:999], "m.Q6_K.gguf.part2of2": b"rest"}
    found = read("hf:o/x", whole_repos=True)
    assert {file.hub_file: (file.hub, file.projector.hub_file) for file in found.models} == {
        "m-UD-Q4_K_M.gguf": ("o/x:UD-Q4_K_M", "mmproj-Q8_0.gguf"),
        "m-Q4_K_M.gguf": ("o/x:m-Q4_K_M", "mmproj-Q8_0.gguf"),
        "m.Q8_0.gguf": ("o/x:Q8_0", "mmproj-Q8_0.gguf"),
        "a/model.gguf": (None, "a/mmproj-F32.gguf"),
        "b/model.gguf": (None, "mmproj-Q8_0.gguf"),
    }
    assert all(read(file.source_name).models[0].text("general.name") == file.hub_file for file in found.models)
    said = " ".join(found.notes)
    assert "mmproj-F16.gguf (a multimodal projector)" in said and "web page" in said and "one piece" in said
    with pytest.raises(InputError, match="join them"):
        read("hf:o/x:Q6_K")


def test_headers_are_read_side_by_side_and_each_in_full(hub, web):
    """One file has another last token, which a reader that trusted its siblings would miss."""
    tokens = [f"token {n}" for n in range(60_000)]
    usual, odd = (gguf_bytes([*LLAMA, ("tokenizer.ggml.tokens", each)]) for each in (tokens, [*tokens[:-1], "odd"]))
    hub.repos["o/x"] = {f"m-Q{n}_0.gguf": Hollow(odd if n == 5 else usual, 1 << 30) for n in range(1, 9)}
    web.delay_s = 0.05
    models = read("hf:o/x", whole_repos=True).models
    assert [file.token(59_999) == "odd" for file in models] == [n == 5 for n in range(1, 9)]
    assert web.most_waiting > 1
    assert web.sent < 8 * 2 * len(usual) and len(web.tokens) <= 4 + 7 * 2


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("hf.co/o/x:F16", "main-F16.gguf"),
        ("https://huggingface.co/o/x/", "main-F16.gguf"),
        ("https://hf.co/o/x?show_file_info=sub%2Fm-Q2_K.gguf", "sub/m-Q2_K.gguf"),
        ("https://hf.co/o/x/tree/main/sub", "sub/m-Q2_K.gguf"),
        ("https://hf.co/o/x/resolve/refs%2Fpr%2F3/pr-F16.gguf?download=true", "pr-F16.gguf"),
        ("huggingface.co/o/x/blob/refs/pr/3/pr-F16.gguf", "pr-F16.gguf"),
        ("https://hf.co/o/x/tree/refs%2Fpr%2F3", "pr-F16.gguf"),
        ("hf:o/x@refs/pr/3:F16", "pr-F16.gguf"),
        ("hf://o/x@refs/pr/3/pr-F16.gguf", "pr-F16.gguf"),
    ],
)
def test_links_and_revisions(hub, name, chosen):
    serve(hub, "main-F16.gguf", "sub/m-Q2_K.gguf")
    serve(hub, "pr-F16.gguf", repo="o/x@refs/pr/3")
    file = fetched(name)
    assert (file.text("general.name"), file.hub_repo) == (chosen, None if chosen.startswith("pr") else "o/x")
    hub.status = 503
    assert fetched(file.source_name).path == file.path


def test_a_repository_that_was_renamed(hub):
    hub.renamed["old/name"] = "o/r"
    assert fetched("hf:old/name:Q4_K_M").path.read_bytes() == BIG


def test_a_bare_repository_name_gets_a_hint():
    with pytest.raises(InputError, match="write hf:o/r-GGUF:Q4_K_M"):
        read("o/r-GGUF:Q4_K_M")


def test_what_cannot_run_is_refused_before_its_download(hub, tmp_path):
    hub.repos["o/x"] = {"m.gguf": gguf_bytes([("general.architecture", "t5")], [WEIGHTS])}
    with pytest.raises(InputError, match="encoder-decoder"):
        find_runnable("hf:o/x", silent)
    with pytest.raises(InputError, match="does not exist"):
        find_runnable(["hf:o/r:Q4_K_M", tmp_path / "typo.gguf"], silent)
    assert not list(tmp_path.iterdir())


def test_a_busy_server_is_waited_for_as_it_asks(name, hub, web, monkeypatch):
    waits, events = [], []
    monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic, time=lambda: 0))
    date = "Thu, 01 Jan 1970 00:00:07 GMT"
    web.refusals = [(429, {"Retry-After": 3}), (503, {"Retry-After": date}), (429, {"RateLimit": '"api";r=0;t=11'})]
    assert read(name, progress=events.append).models[0].vocabulary == 30_000
    assert waits == [3, 7, 11] and any("waiting 11 s" in event.text for event in events)
    web.refusals = [(429, {"Retry-After": 3600})]
    with pytest.raises(ResourceError, match="Try again in 3,600 s"):
        read(name)
    assert len(waits) == 3


@pytest.mark.parametrize("part", ["headers", "body"])
@pytest.mark.parametrize("slow", ["hub", "web"])
def test_a_server_that_trickles_is_given_up(hub, web, part, slow, monkeypatch):
    monkeypatch.setattr(transfer, "TIMEOUT_S", 0.3)
    monkeypatch.setattr(transfer, "_SLOW_S", 0.1)
    events = []
    {"hub": hub, "web": web}[slow].trickle = part
    with pytest.raises(ResourceError, match=r"stalled|no answer"):
        read("hf:o/r:Q4_K_M", progress=events.append)
    assert any(isinstance(event, Note) and "is slow" in event.text for event in events)


def test_a_copy_that_cannot_be_checked_is_fetched_again(web):
    web.etags = False
    fetched(f"{web.url}/m.gguf")
    web.files["/m.gguf"] = BIG[:-1] + b"?"
    assert fetched(f"{web.url}/m.gguf").path.read_bytes() == web.files["/m.gguf"]


def test_no_file_of_a_repository_is_left_out_because_its_server_is_busy(web, monkeypatch):
    send_file = web.RequestHandlerClass.send_file

    def busy_for_one(handler, file):
        return handler.answer(502, {"Retry-After": "0"}) if file == BIG else send_file(handler, file)

    monkeypatch.setattr(web.RequestHandlerClass, "send_file", busy_for_one)
    with pytest.raises(ResourceError, match=r"m-Q4_K_M\.gguf now"):
        find_models("hf:o/r", download=False, whole_repos=True)
