"""Ways to the outside that no step covers."""
