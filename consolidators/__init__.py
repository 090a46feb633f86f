"""From episodes to memories: candidates, evidence, reconciling, reflection, and Ray."""
