"""How well an LLM finds planted lessons, and whether the guards hold against it."""
