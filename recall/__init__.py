"""Reading the memory: who may see what, and what answers a query."""
