"""Functions for the tests to run in a worker, which imports them by name."""


def throw(error):
    raise error


def throw_as_windows(code):
    error = OSError(f"Windows Error {code % 2**32:#x}")
    error.winerror = code
    raise error


def unpicklable():
    return lambda: None
