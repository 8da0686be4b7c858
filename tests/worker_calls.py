"""Functions for the tests to run in a worker, which imports them by name."""


def count(log, up_to, fail_at=None):
    try:
        for number in range(up_to):
            log.append(number)
            if number == fail_at:
                raise KeyError("no such part")
            yield number or None
    finally:
        log.append("closed")


def throw(error):
    raise error


def throw_as_windows(code):
    error = OSError(f"Windows Error {code % 2**32:#x}")
    error.winerror = code
    raise error


def unpicklable():
    return lambda: None
