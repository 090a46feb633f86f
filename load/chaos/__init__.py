"""Whether the pipeline stays exact under faults."""
