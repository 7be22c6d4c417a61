"""What a program learns of the machine and the process that it runs in."""
