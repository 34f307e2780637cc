"""Unit tests for topologies, with no broker."""

from pystreams.testing.driver import InputTopic, OutputTopic, TopologyTestDriver

__all__ = ["InputTopic", "OutputTopic", "TopologyTestDriver"]
