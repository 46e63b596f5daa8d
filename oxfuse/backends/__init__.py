"""The backend protocol, its discovery, and the built-in backends."""
