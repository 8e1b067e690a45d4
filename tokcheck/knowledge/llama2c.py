"""What llama2.c's `run.c` fixes in its code, so that no file can change it."""

REVISION = "350e04f"

BOS, EOS = 1, 2
# A character that has no token is encoded as its bytes, which `run.c` expects at the 256 ids from this one on.
FIRST_BYTE = 3
# Two neighbours are merged only into a token whose score is above this.
NEVER_MERGED = -1e10

NORM_EPSILON = 1e-5
ROPE_THETA = 10_000.0
