"""The machine: its clock, its threads and workers, and the compiler."""
