"""What changed between two networks, whatever their spelling."""
