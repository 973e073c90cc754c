from bistable.ingest.folder import read_folder

__all__ = ["read_folder"]
