"""How fast the pipeline is, beside its peers."""
