"""What earlier runs have left in the process's memory."""
