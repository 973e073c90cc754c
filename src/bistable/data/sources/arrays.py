from bistable.ingest.arrays import read_arrays

__all__ = ["read_arrays"]
