"""What the integrations with trainers share."""
