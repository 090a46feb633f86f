"""Where memories land: the embedded ledger, and its projection in Qdrant."""
