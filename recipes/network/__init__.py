"""Train or fine-tune the networks."""
