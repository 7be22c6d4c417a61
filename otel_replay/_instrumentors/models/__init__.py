"""What model clients need beyond HTTP: dummy credentials, and a replay's shortcuts."""
