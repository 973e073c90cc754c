"""Readers of users' files: tables, arrays and folders of images."""
