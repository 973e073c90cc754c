"""Tables as people save them: from a file to a grid, a header, numbers and features."""
