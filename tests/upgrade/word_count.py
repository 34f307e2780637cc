"""The word count with default settings, exactly once. Its arguments are `application.py`'s."""

import sys
from pathlib import Path

from pystreams import KafkaStreams, StreamsBuilder, serdes


def main(bootstrap_servers, application_id, directory, instance):
    builder = StreamsBuilder()
    lines = builder.stream(f"{application_id}.lines", value_serde=serdes.String())
    counts = lines.flat_map_values(str.split).group_by(lambda _, word: word).count(store="counts")
    counts.to_stream().to(f"{application_id}.counts")
    app = KafkaStreams(
        builder.build(),
        application_id=application_id,
        bootstrap_servers=bootstrap_servers,
        state_dir=Path(directory, instance),
    )
    app.add_state_listener(lambda old, new: print("state", new, flush=True))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
