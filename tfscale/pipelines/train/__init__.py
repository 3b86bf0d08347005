"""`submit train`: plans the networks, trains them with Ray Train, and stores the model."""
