"""What the instrumentors of several subjects share."""
