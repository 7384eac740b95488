"""When a batch of summaries leaves its device."""

BATCH_ROWS = 512
#: Of the kept tensors that travel with it.
BATCH_BYTES = 32 << 20
#: Past so much memory that waits for the device, the host waits for the oldest batch.
MOST_BYTES_UNDER_WAY = 512 << 20
