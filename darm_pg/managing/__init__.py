"""Creating, altering and dropping models, and reporting their health."""
