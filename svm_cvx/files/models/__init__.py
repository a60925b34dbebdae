"""What users store, as plain data. docs/model-files.md defines every key.

Model files and pickles hold these keys, so a key changes only with a new version and a migration.
"""
