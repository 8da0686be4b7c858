"""Records built from their types, with round figures that a test can work from."""

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.machine import Engine, Machine
from ggufprobe.records.memory import Memory, RssPoint
from ggufprobe.records.quality import Answer, Answers, Continuation, Drift, Kld, Odds, PromptOdds, Quality, Word
from ggufprobe.records.record import Entry, Recommendation, Record
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Sample, Speed

HOSTILE = '=1+1 <script>alert(1)</script> $\\frac$ [bold]|*x* `y` \x1b[31m\u202e\n"#1c2128'


def near(value, share=0.02):
    return Estimate(float(value), value * (1 - share), value * (1 + share))


def timed(rate, phase="decode", tokens=128, depth=0, threads=2, share=0.02, **others):
    return Speed(phase, tokens, depth, threads, near(rate, share), samples=[Sample(0, depth, 4, 0.125)], **others)


def bench(*rows, name="small-Q8_0", fingerprint="aa11", bandwidth=20e9, weights=1000, tensor_bytes=1062, **settings):
    """A record of one file. A row that is a number is a decode speed."""
    file = FileFacts(fingerprint=fingerprint, weights=weights, tensor_bytes=tensor_bytes)
    speed = [row if isinstance(row, Speed) else timed(row) for row in rows]
    machine = Machine("Test CPU", usable_cores=4, memory_bytes=2**34, engine=Engine("1.0"))
    machine.read_bytes_per_s = near(bandwidth)
    entry = Entry(name, settings=Settings(**settings), file=file, speed=speed)
    return Record(command="bench", machine=machine, models=[entry])


def compared(text=""):
    """Three files with every section that has a chart. `text` goes into each name and each piece of output."""
    record = bench()
    record.command = "compare"
    record.models = [
        _entry(f"{text}F16", "F16", 270_000_000, 60, 0.0, text),
        _entry(f"{text}Q8_0", "Q8_0", 145_000_000, 105, 0.002, text),
        _entry(f"{text}Q4_K_M", "Q4_K", 105_000_000, 95, 0.06, text),
    ]
    record.recommendation = Recommendation(f"{text}Q8_0", "half the memory, and no loss that these tests can find")
    return record


def _entry(name, kind, size, rate, kld, text):
    layers = {f"{text}attn_q": [kind] * 6, "ffn_down": [text + kind, kind, None, kind, "F16", "F16"]}
    phases = ["load"] * 3 + ["prefill", "prefill", "decode"]
    timeline = [RssPoint(step / 2, phase, size * min(step + 1, 4) // 3) for step, phase in enumerate(phases)]
    memory = Memory(size, cache_bytes=10**7, needed_bytes=size + 4 * 10**7, timeline=timeline)
    memory.predicted_peak_rss_bytes = size * 7 // 5
    speed = [
        timed(rate * threads / 2 - depth / 50, depth=depth, threads=threads, bytes_per_token=size + depth * 10**4)
        for threads in (2, 1)
        for depth in (0, 512)
    ]
    return Entry(
        name,
        settings=Settings(),
        file=FileFacts(fingerprint=kind, bytes=size, layer_map=layers),
        memory=memory,
        speed=[timed(4 * rate, "prefill", 512), *speed],
        quality=_quality(kld, text),
    )


def _quality(kld, text):
    worse, same = kld > 0.01, None if kld == 0 else kld < 0.01
    words = [Word(f" to{text}", 0.30), Word(" by", 0.26)]
    if worse:
        words = [Word(" by", 0.31), Word(f" to{text}", 0.27)]
    odds = PromptOdds(f"The best way to learn is{text}", "open", words, kept=same, near_tie=worse)
    answer = Answer(f"12 × 12?{text}", "144", ("124" if worse else "144") + text, not worse)
    answer.change = "lost" if worse else None
    story = Continuation(f"Once{text}", f" upon a {'hill' if worse else 'time'}{text}", same, 8 if worse else None)
    return Quality(
        Kld(512, near(kld, 0.2), near(0.9), kld, kld, kld, 20.0, near(1.0), "windows", 512, 512) if kld else None,
        Odds(1, None if same is None else int(same), details=[odds]),
        Answers(1, int(not worse), details=[answer]),
        Drift(1, 64, details=[story]),
    )
