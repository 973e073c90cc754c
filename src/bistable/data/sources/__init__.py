"""The built-in data sets.

`arrays`, `folder` and `table` only pass on readers of `bistable.ingest`, under the paths that
users' configs name as `_target_`.
"""
