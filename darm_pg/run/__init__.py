"""A run: its transaction, its plan, and carrying that out."""
