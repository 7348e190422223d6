"""Plays a recorded session again: its replies are recorded, and all else is real."""
