"""From a pod as people write it to the few figures that the policy needs, and from a share back."""
