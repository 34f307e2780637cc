"""Renders a plan as a diagram, for `pystreams describe` and the dashboard."""
