"""Bounds on input, each well above what real users bring. docs/limits.md lists them."""

MAX_FILE_BYTES = 32 * 2**30
MAX_BODY_BYTES = 4 * 2**30
MAX_DURATION_S = 24 * 3600
MAX_FRAMES = 120 * MAX_DURATION_S
MAX_PIXELS = 8192 * 8192
MAX_STALL_S = 30.0  # In which a decoder gets through no packet.
MAX_HISTORY = 10_000
MAX_ID_LENGTH = 256
MAX_BATCH_VIDEOS = 500
FEED_DEPTH = 200
MAX_HIGHLIGHTS = 100
MIN_LENGTH_S = 0.5
MAX_LENGTH_S = 60.0
MAX_CLOCK_LEAD_S = 300
MAX_JSON_BYTES = 2**20
MAX_SILENCE_S = 60.0  # In the middle of a request's body.
MIN_DOWNLOAD_RATE = 50_000  # Bytes a second, on average, once that long has passed.
MAX_WAITING_RENDERS = 128
MAX_ONGOING_REQUESTS = 256  # In each replica.
MAX_QUEUED_REQUESTS = 512  # In each proxy.
