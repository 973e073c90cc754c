"""Text for a language model."""
