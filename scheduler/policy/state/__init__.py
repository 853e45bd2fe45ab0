"""What the policy knows: rows of pods, and the totals that follow from them."""
