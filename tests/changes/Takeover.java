import java.time.Duration;
import java.util.ArrayList;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.state.SessionStore;
import org.apache.kafka.streams.state.WindowStore;

/**
 * The Java side of takeover_scenario.py. Its arguments are the bootstrap servers, a state
 * directory, and pairs of an application id and a topic prefix. It runs until its input closes.
 */
public class Takeover {
    static final Duration GRACE = Duration.ofMillis(20), RETENTION = Duration.ofHours(1);

    public static void main(String[] arguments) throws Exception {
        var apps = new ArrayList<KafkaStreams>();
        for (int index = 2; index < arguments.length; index += 2) {
            var config = new Properties();
            config.put("bootstrap.servers", arguments[0]);
            config.put("state.dir", arguments[1]);
            config.put("application.id", arguments[index]);
            config.put("processing.guarantee", "exactly_once_v2");
            config.put("transaction.timeout.ms", 60_000);
            config.put("statestore.cache.max.bytes", 0);
            config.put("default.key.serde", Serdes.StringSerde.class);
            config.put("default.value.serde", Serdes.StringSerde.class);
            config.put("__emit.interval.ms.kstreams.windowed.aggregation__", 0L);
            apps.add(new KafkaStreams(define(arguments[index + 1]).build(), config));
        }
        apps.forEach(KafkaStreams::start);
        System.in.read();
        var leave = CloseOptions.GroupMembershipOperation.LEAVE_GROUP;
        apps.forEach(app -> app.close(CloseOptions.groupMembershipOperation(leave)));
    }

    static StreamsBuilder define(String prefix) {
        var builder = new StreamsBuilder();
        var out = prefix + ".out";
        KStream<String, String> events = builder.stream(prefix + ".in");
        KTable<String, String> labels = builder.table(prefix + ".other", Materialized.as("labels"));
        events.leftJoin(labels, (value, label) -> value + "/" + label)
                .selectKey((key, value) -> "join " + key)
                .to(out);
        events.groupBy((key, value) -> value)
                .count(Materialized.as("java-counts"))
                .toStream()
                .map((key, count) -> KeyValue.pair("count " + key, count.toString()))
                .to(out);
        var hopping = TimeWindows.ofSizeAndGrace(Duration.ofMillis(400), GRACE)
                .advanceBy(Duration.ofMillis(200));
        var gap = SessionWindows.ofInactivityGapAndGrace(Duration.ofMillis(60), GRACE);
        var byKey = events.groupByKey();
        var joined = Materialized.<String, String, WindowStore<Bytes, byte[]>>as("hopping");
        write(byKey.windowedBy(hopping).reduce(String::concat, joined), "hopping", out);
        var finals = Materialized.<String, Long, WindowStore<Bytes, byte[]>>as("finals");
        var closed = byKey.windowedBy(hopping).emitStrategy(EmitStrategy.onWindowClose());
        write(closed.count(finals.withRetention(RETENTION)), "finals", out);
        write(byKey.windowedBy(gap).count(Materialized.as("sessions")), "sessions", out);
        var ended = Materialized.<String, Long, SessionStore<Bytes, byte[]>>as("ended")
                .withRetention(RETENTION);
        var sessions = byKey.windowedBy(gap).emitStrategy(EmitStrategy.onWindowClose());
        write(sessions.count(ended), "ended", out);
        return builder;
    }

    static <V> void write(KTable<Windowed<String>, V> table, String label, String topic) {
        table.toStream()
                .map((key, value) -> KeyValue.pair(
                        "%s %s %d %d".formatted(
                                label, key.key(), key.window().start(), key.window().end()),
                        value == null ? null : value.toString()))
                .to(topic);
    }
}
