"""The applications. The core reaches them through `core/plugins.py` alone."""
