"""What libraries fetch once and keep on the disk."""
