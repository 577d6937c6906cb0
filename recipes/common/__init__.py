"""What the evaluation recipes share."""
