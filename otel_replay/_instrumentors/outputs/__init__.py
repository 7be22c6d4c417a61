"""What a program puts out, which a replay compares: what it prints, and the exceptions that it reports."""
