from bistable.ingest.table.reader import read_table

__all__ = ["read_table"]
