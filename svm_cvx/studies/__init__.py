"""Research studies: comparisons, audits, sweeps and their pictures."""
