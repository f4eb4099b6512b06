"""Rows as the engine receives them: arrays, task numbers and units."""
