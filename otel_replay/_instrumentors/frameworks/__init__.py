"""The tools and state of agent frameworks, and MCP."""
