"""What a model is: its settings, its source and its stored state."""
