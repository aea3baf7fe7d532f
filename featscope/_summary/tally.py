"""What the kernel and its caller agree on."""

#: The entries of a tally, which is an array of float64. Counts are exact in it up to 2**53.
LOW, HIGH, TOTAL, ORIGIN, OFFSET, SQUARES, FINITE, ZEROS, NANS, ENTRIES = range(10)

#: The two passes, as bits.
SCAN, BIN = 1, 2
