"""Tests mistakes across the topics of one audience, so that small topics learn too."""
