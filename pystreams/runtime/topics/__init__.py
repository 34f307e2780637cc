"""Topic metadata, internal topics, and the checks that run before an application starts."""
