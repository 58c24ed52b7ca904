"""A second opinion: recounts a model from plain SQL over its source, and compares every row of the views."""
