"""What a tool's past jobs say of the next one. Pure."""
