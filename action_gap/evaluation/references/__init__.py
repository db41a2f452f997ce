"""Sources of true action values, one to a file, behind the one interface `Reference`."""
