"""The paper's equations: the bag, the network, the loss, and their settings."""
