"""Runs a topology on a transport: tasks, commits, restores and assignment."""
