"""The classical methods, and the check that every solver's answer passes."""
