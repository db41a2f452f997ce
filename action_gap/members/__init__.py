"""Policies made of members, each fitted to half of the episodes, and what their spread says of every gap."""
