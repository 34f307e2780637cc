"""Operators: frozen descriptions that bind, once per task, into plain functions."""
