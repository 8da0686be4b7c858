"""Holds the measured peaks of memory in a record's JSON to their predictions."""

ALLOWED_BYTES = 30 * 2**20


def assert_peaks_as_predicted(record):
    """On a GPU the prediction holds the RAM for kernels that a model may never load, so it may be higher by that."""
    kernel_bytes = sum(device["kernel_ram_bytes"] for device in record["machine"]["engine"]["devices"])
    for entry in record["models"]:
        excess = entry["memory"]["peak_rss_bytes"] - entry["memory"]["predicted_peak_rss_bytes"]
        assert -ALLOWED_BYTES - kernel_bytes <= excess <= ALLOWED_BYTES, entry["name"]
