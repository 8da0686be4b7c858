import ast
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_models import write_model

import ggufprobe
from ggufprobe import EngineError, InputError
from ggufprobe.cli.main import COMMANDS, commands
from ggufprobe.engine.flags import EngineFlags


def run_script(tmp_path, text):
    (tmp_path / "script.py").write_text(text)
    return subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)


def test_the_import_is_light(tmp_path):
    loaded = run_script(tmp_path, "import sys, ggufprobe; print(*sys.modules)").stdout.split()
    assert not {"numpy", "click", "msgspec", "llama_cpp"} & set(loaded)


def test_type_checkers_and_programs_see_the_same_names():
    nodes = ast.walk(ast.parse(Path(ggufprobe.__file__).read_text()))
    typed = [node.asname for node in nodes if isinstance(node, ast.alias) and node.asname]
    assert sorted(typed) == [getattr(ggufprobe, name).__name__ for name in ggufprobe.__all__]


def test_a_script_with_no_main_guard_runs_once_and_silently(tiny, tmp_path):
    done = run_script(
        tmp_path,
        f"import ggufprobe\nfiles = {[str(tiny.F16), str(tiny.Q8_0)]}\n"
        "with ggufprobe.load(files[0]) as model:\n    model.generate('a', 2)\n"
        "record = ggufprobe.compare(files, only='answers', match=lambda answer, expected: True)\n"
        "print(record.models[1].quality.answers.right)",
    )
    assert (done.stdout, done.stderr) == ("60\n", "")


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"demo"}))
def test_each_job_takes_its_commands_options(name):
    job = getattr(ggufprobe, {"list": "list_models", "round": "round_values"}.get(name, name))
    taken = set(inspect.signature(job).parameters)
    taken |= set(EngineFlags.__annotations__) if "flags" in taken else set()
    about_output = {"output", "as_json", "save", "details", "check", "schema", "model"}
    assert {param.name for param in commands.get_command(None, name).params} - about_output <= taken


def test_a_loaded_model(tiny):
    with ggufprobe.load(tiny.F16, context=512, threads=1) as model:
        tokens = model.tokenize("naïve 模型")
        assert model.detokenize(tokens[1:]).strip() == "naïve 模型"
        logits = model.logits(tokens)
        assert (logits.shape, logits.dtype) == ((len(tokens), 320), np.float32)
        assert model.logits(tokens[:3]) == pytest.approx(logits[:3], abs=0.02)
        assert model.top_k(tokens, 1)[0].text == model.detokenize([logits[-1].argmax()]) == model.generate(tokens, 1)
        assert model.time_prefill(64).tokens_per_s.low > 0
        assert model.time_decode(16, depth=32).test == "tg16 @ d32"
        for misuse in lambda: model.logits([320]), lambda: model.logits([1] * 513), lambda: model.time_decode(600):
            with pytest.raises(InputError):
                misuse()
    assert np.isfinite(logits).all()
    with pytest.raises(InputError, match="closed"):
        model.logits("a")


def test_a_file_that_the_engine_refuses_raises(tmp_path):
    with pytest.raises(EngineError, match="brandnew"):
        ggufprobe.load(write_model(tmp_path / "new.gguf", architecture="brandnew"))
