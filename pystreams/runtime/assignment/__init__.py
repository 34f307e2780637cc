"""Group membership and task assignment."""
