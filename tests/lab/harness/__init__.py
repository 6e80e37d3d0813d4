"""The sealed lab, and what tests use to drive it. docs/testing.md has the map."""
