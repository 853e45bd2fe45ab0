"""Many replays at once, and how they are shown at a terminal."""
