"""The planner: max-Q iteration in a learned model of one step."""
