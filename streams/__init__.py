"""From records to jobs: reading, intake, dedup, windows and triggers."""
