"""Tests registered hypotheses on every episode that arrives. `confirm.py` has the order."""
