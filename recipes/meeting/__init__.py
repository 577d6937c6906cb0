"""Two people who take turns across a desk, and overlap."""
