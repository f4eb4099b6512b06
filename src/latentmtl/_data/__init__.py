"""From what users hold to arrays and integer codes."""
