"""Data sets: finding pairs and classes in folders, and cutting batches from them."""
