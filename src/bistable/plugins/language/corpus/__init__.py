"""Reading a user's text files and tables as windows of tokens for a language model."""
