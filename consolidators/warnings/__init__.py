"""Finds the moments from which a step or a run nearly always goes wrong."""
