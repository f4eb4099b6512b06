"""Passes over the rows, which sum them into evidence."""
