"""Each takes a builder and the app's name, which its topics' names begin with."""

import time

from pystreams import serdes


def copy(builder, name):
    builder.stream(f"{name}.in").to(f"{name}.out")


def count(builder, name):
    builder.stream(f"{name}.in").group_by_key().count(store="counts").to_stream().to(f"{name}.out")


def word_count(builder, name, split=str.split):
    lines = builder.stream(f"{name}.in", value_serde=serdes.String())
    words = lines.flat_map_values(split).group_by(lambda key, word: word)
    words.count(store="counts").to_stream().to(f"{name}.out")


def slow_word_count(builder, name):
    word_count(builder, name, lambda line: time.sleep(0.005) or line.split())


def invert(builder, name):
    builder.stream(f"{name}.in").map_values(lambda number: 1 / number).to(f"{name}.out")


def inflate(builder, name):
    builder.stream(f"{name}.in").map_values(lambda size: "x" * size).to(f"{name}.out")


def enrich(builder, name):
    table = builder.table(f"{name}.other")
    builder.stream(f"{name}.in").left_join(table, lambda *both: list(both)).to(f"{name}.out")
