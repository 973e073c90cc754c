"""The run folder: its files, and writing, reading and identifying it."""
