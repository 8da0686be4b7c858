"""`machine`: what this machine is, and how fast it reads memory."""

from ggufprobe.base import options
from ggufprobe.base.errors import ProbeError
from ggufprobe.base.progress import Progress, Step, silent
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.flags import server_list
from ggufprobe.engine.worker import Worker
from ggufprobe.host.facts import describe_machine
from ggufprobe.records.record import Record
from ggufprobe.running.plan import unused_gpu_notes
from ggufprobe.speed.ceilings import Ceilings, with_device_speeds

ROUNDS = 16


def machine(*, threads: options.Numbers = None, rpc: options.Words = None, progress: Progress = silent) -> Record:
    """Read bandwidth is measured at each of `threads`: by default 1, 2, 4 and so on, up to the usable cores."""
    facts = describe_machine()
    record = Record(command="machine", machine=facts)
    cores = facts.usable_cores or 1
    counts = options.numbers(threads, "-t", 1, 512) or sorted({cores, *(2**n for n in range(cores.bit_length()))})
    servers = server_list(rpc)
    progress(Step("Measuring the devices"))
    try:
        with Worker() as worker:
            facts.engine = with_device_speeds(worker.run(describe_engine, servers), servers, worker)
    except ProbeError as error:
        if servers:
            raise
        record.notes.append(str(error))
    record.notes += unused_gpu_notes(facts)
    with Ceilings(facts, max(counts), (facts.available_bytes or 0) // 2) as ceilings:
        for done in range(ROUNDS):
            progress(Step("Measuring read bandwidth", done / ROUNDS))
            for count in counts:
                ceilings.measure(count)
    record.machine = ceilings.with_readings(facts)
    if not record.machine.bandwidth:
        record.notes.append("There is too little free memory to measure bandwidth. Close other programs.")
    return record
