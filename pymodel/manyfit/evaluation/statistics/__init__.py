"""From held-out answers to tallies, estimates and intervals."""
