"""The networks, and the registry that declares how each is trained and run."""
