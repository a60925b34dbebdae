"""`benchmark`: solvers timed over many problems, with the tables and the record of a paper."""
