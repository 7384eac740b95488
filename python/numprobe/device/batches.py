"""When a batch of summaries leaves its device."""

BATCH_ROWS = 512
#: Of the kept tensors that travel with it.
BATCH_BYTES = 32 << 20
