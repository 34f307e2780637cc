import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;
import org.apache.kafka.streams.test.TestRecord;

/**
 * Runs scenarios on Kafka Streams' test driver, with its default RocksDB stores and no caching.
 * Reads one scenario a line and answers one line each. The argument is a directory for state.
 */
@SuppressWarnings({"rawtypes", "unchecked"})
public class Scenarios {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Serde<Object> KEYS = (Serde) Serdes.String();

    public static void main(String[] args) throws Exception {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            Object answer;
            try {
                answer = run(JSON.readTree(line), args[0]);
            } catch (RuntimeException error) {
                Throwable cause = error;
                while (cause.getCause() != null) cause = cause.getCause();
                answer = Map.of("error", cause + " at " + cause.getStackTrace()[0]);
            }
            System.out.write(JSON.writeValueAsBytes(answer));
            System.out.println();
        }
    }

    static List<Object> run(JsonNode scenario, String stateDir) {
        var builder = new StreamsBuilder();
        var built = new ArrayList<Object>();
        for (JsonNode node : scenario.get("nodes")) {
            var inputs = new ArrayList<Object>();
            node.path("in").forEach(parent -> inputs.add(built.get(parent.asInt())));
            Object result = new Step(builder, built.size(), node, inputs).build();
            tap(built.size(), result);
            built.add(result);
        }
        var config = new Properties();
        config.put("application.id", "conformance");
        config.put("state.dir", stateDir);
        config.put("statestore.cache.max.bytes", 0);
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.LongSerde.class);
        config.put("__emit.interval.ms.kstreams.outer.join.spurious.results.fix__", 0L);
        config.put("__emit.interval.ms.kstreams.windowed.aggregation__", 0L);
        var outputs = new ArrayList<Object>();
        try (var driver = new TopologyTestDriver(builder.build(), config)) {
            var out = driver.createOutputTopic(
                "out", Serdes.String().deserializer(), Serdes.Long().deserializer());
            int step = 0;
            for (JsonNode input : scenario.get("inputs")) {
                var headers = new RecordHeaders();
                if (!input.get(4).asText().isEmpty()) headers.add(input.get(4).asText(), null);
                Long value = input.get(2).isNull() ? null : input.get(2).asLong();
                driver.createInputTopic(
                        "in-" + input.get(0), Serdes.String().serializer(), Serdes.Long().serializer())
                    .pipeInput(new TestRecord<>(
                        input.get(1).textValue(), value, headers, input.get(3).asLong()));
                for (var record : out.readRecordsToList()) {
                    String[] tagged = record.key().split(":", 2);
                    var names = new StringBuilder();
                    record.headers().forEach(header -> names.append(header.key()));
                    outputs.add(Arrays.asList(
                        step, Integer.parseInt(tagged[0]), tagged.length > 1 ? tagged[1] : null,
                        record.value(), record.timestamp(), names.toString()));
                }
                step++;
            }
        }
        return outputs;
    }

    static void tap(int id, Object node) {
        if (node instanceof GlobalKTable) return;
        KStream<Object, Long> stream = node instanceof KTable table ? table.toStream() : (KStream) node;
        stream.selectKey((key, value) -> id + (key == null ? "" : ":" + text(key)))
            .to("out", Produced.with(Serdes.String(), Serdes.Long()));
    }

    static String text(Object key) {
        return key instanceof Windowed w
            ? w.key() + "@" + w.window().start() + "-" + w.window().end()
            : (String) key;
    }

    /** The user functions of one node. functions.py holds the same arithmetic. */
    record Functions(long salt, boolean nulls, boolean commutative) {
        static final String[] KEYS = {"a", "ab", "b"};

        static long number(Long value) { return value == null ? 5 : value; }

        long mix(Object key, Long value) {
            Object inner = key instanceof Windowed w ? w.key() : key;
            return (inner == null ? 0 : ((String) inner).chars().sum()) + number(value) + salt;
        }

        Long result(long number) {
            return nulls && Math.floorMod(number, 5) == 0 ? null : (Long) Math.floorMod(number, 997L);
        }

        boolean test(Object key, Long value) { return Math.floorMod(mix(key, value), 3) != 0; }

        boolean even(Object key, Long value) { return Math.floorMod(mix(key, value), 2) == 0; }

        Long value(Long value) { return result(3 * number(value) + salt); }

        Long valueWithKey(Object key, Long value) { return result(mix(key, value)); }

        String key(Object key, Long value) {
            long mixed = mix(key, value);
            return nulls && Math.floorMod(mixed, 7) < 2 ? null : KEYS[Math.floorMod(mixed, 3)];
        }

        String foreignKey(Long value) { return key(null, value); }

        KeyValue<Object, Long> pair(Object key, Long value) {
            return KeyValue.pair(key(key, value), value(value));
        }

        List<Long> values(Long value) {
            var all = new ArrayList<Long>();
            for (int i = 0; i < Math.floorMod(number(value) + salt, 3); i++) all.add(value(number(value) + i));
            return all;
        }

        List<KeyValue<Object, Long>> pairs(Object key, Long value) {
            return values(value).stream().map(each -> KeyValue.pair((Object) key(key, each), each)).toList();
        }

        Long join(Long left, Long right) { return result(101 * number(left) + 7 * number(right) + salt); }

        Long combine(Long total, Long value) {
            return Math.floorMod((commutative ? 1 : 31) * number(total) + number(value), 997L);
        }

        Long remove(Long total, Long value) { return Math.floorMod(number(total) - number(value), 997L); }
    }

    /** Adds one node of a scenario to the builder. */
    record Step(StreamsBuilder builder, int id, JsonNode node, List<Object> inputs) {
        KStream<Object, Long> stream(int index) { return (KStream) inputs.get(index); }

        KTable<Object, Long> table(int index) { return (KTable) inputs.get(index); }

        Duration millis(String field) { return Duration.ofMillis(node.get(field).asLong()); }

        boolean is(String field, String value) { return node.path(field).asText().equals(value); }

        boolean has(String flag) { return node.has(flag); }

        Functions functions() {
            return new Functions(node.path("salt").asLong(), has("nulls"), has("commutative"));
        }

        Materialized store() {
            Materialized store = has("history")
                ? Materialized.as(Stores.persistentVersionedKeyValueStore("store-" + id, millis("history")))
                : Materialized.as("store-" + id);
            return store.withKeySerde(KEYS).withValueSerde(Serdes.Long()).withCachingDisabled();
        }

        Object build() {
            Functions f = functions();
            String topic = "in-" + id;
            boolean stored = has("store"), inner = is("how", "inner"), left = is("how", "left");
            ValueJoiner<Long, Long, Long> joiner = f::join;
            return switch (node.get("op").asText()) {
                case "stream" -> builder.stream(topic);
                case "table" -> stored ? builder.table(topic, store()) : builder.table(topic);
                case "global_table" -> builder.globalTable(topic, store());
                case "filter" -> stream(0).filter(f::test);
                case "filter_not" -> stream(0).filterNot(f::even);
                case "keyed" -> stream(0).filter((key, value) -> key != null);
                case "map" -> stream(0).map(f::pair);
                case "map_values" -> stream(0).mapValues(f::value);
                case "map_values_with_key" -> stream(0).mapValues(f::valueWithKey);
                case "select_key" -> stream(0).selectKey(f::key);
                case "flat_map" -> stream(0).flatMap(f::pairs);
                case "flat_map_values" -> stream(0).flatMapValues(f::values);
                case "peek" -> stream(0).peek(f::test);
                case "merge" -> stream(0).merge(stream(1));
                case "split" -> stream(0).split(Named.as("split-" + id + "-"))
                    .branch(f::even, Branched.as("even"))
                    .branch(f::test, Branched.as("test"))
                    .defaultBranch(Branched.as("rest"))
                    .get("split-" + id + "-" + node.get("branch").asText());
                case "repartition" -> stream(0).repartition();
                case "to_table" -> stored ? stream(0).toTable(store()) : stream(0).toTable();
                case "to_stream" -> table(0).toStream();
                case "unwindow" -> table(0).toStream().selectKey((key, value) -> ((Windowed) key).key());
                case "table_filter" -> stored ? table(0).filter(f::test, store()) : table(0).filter(f::test);
                case "table_filter_not" ->
                    stored ? table(0).filterNot(f::even, store()) : table(0).filterNot(f::even);
                case "table_map_values" ->
                    stored ? table(0).mapValues(f::value, store()) : table(0).mapValues(f::value);
                case "fold" -> fold(f);
                case "cogroup" -> cogroup(f);
                case "table_fold" -> tableFold(f);
                case "suppress" -> table(0).suppress((Suppressed) (has("limit")
                    ? Suppressed.untilTimeLimit(millis("limit"), Suppressed.BufferConfig.unbounded())
                    : Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded())));
                case "lookup_join" -> {
                    Joined<Object, Long, Long> joined = Joined.with(null, null, null);
                    if (has("grace")) joined = Joined.with(KEYS, Serdes.Long(), null, "join-" + id, millis("grace"));
                    yield inner ? stream(0).join(table(1), joiner, joined) : stream(0).leftJoin(table(1), joiner, joined);
                }
                case "global_join" -> {
                    GlobalKTable<Object, Long> table = (GlobalKTable) inputs.get(1);
                    KeyValueMapper<Object, Long, Object> key = has("rekey") ? f::key : (k, v) -> k;
                    yield inner ? stream(0).join(table, key, joiner) : stream(0).leftJoin(table, key, joiner);
                }
                case "stream_join" -> {
                    Duration span = millis("before").plus(millis("after"));
                    var windows = JoinWindows.ofTimeDifferenceAndGrace(span, millis("grace"))
                        .before(millis("before")).after(millis("after"));
                    yield inner ? stream(0).join(stream(1), joiner, windows)
                        : left ? stream(0).leftJoin(stream(1), joiner, windows)
                        : stream(0).outerJoin(stream(1), joiner, windows);
                }
                case "table_join" -> {
                    if (stored) yield inner ? table(0).join(table(1), joiner, store())
                        : left ? table(0).leftJoin(table(1), joiner, store())
                        : table(0).outerJoin(table(1), joiner, store());
                    yield inner ? table(0).join(table(1), joiner)
                        : left ? table(0).leftJoin(table(1), joiner)
                        : table(0).outerJoin(table(1), joiner);
                }
                case "foreign_key_join" -> {
                    Materialized store = stored ? store() : Materialized.with(null, null);
                    java.util.function.Function<Long, Object> key = f::foreignKey;
                    yield inner ? table(0).join(table(1), key, joiner, store)
                        : table(0).leftJoin(table(1), key, joiner, store);
                }
                case "process" -> stream(0).process(() -> new Totals(this), addStore());
                case "process_values" -> stream(0).processValues(() -> new TotalValues(this), addStore());
                default -> throw new IllegalArgumentException("unknown operator in " + node);
            };
        }

        KGroupedStream<Object, Long> grouped(int index, Functions f) {
            Grouped<Object, Long> grouped = Grouped.with("group-" + id + "-" + index, KEYS, Serdes.Long());
            return has("rekey") ? stream(index).groupBy(f::key, grouped) : stream(index).groupByKey(grouped);
        }

        TimeWindows timeWindows() {
            var windows = TimeWindows.ofSizeAndGrace(millis("size"), millis("grace"));
            return has("advance") ? windows.advanceBy(millis("advance")) : windows;
        }

        SlidingWindows slidingWindows() {
            return SlidingWindows.ofTimeDifferenceAndGrace(millis("size"), millis("grace"));
        }

        SessionWindows sessionWindows() {
            return SessionWindows.ofInactivityGapAndGrace(millis("size"), millis("grace"));
        }

        Object fold(Functions f) {
            var groups = grouped(0, f);
            boolean count = is("fold", "count"), reduce = is("fold", "reduce");
            Initializer<Long> start = f::salt;
            Aggregator<Object, Long, Long> add = (key, value, total) -> f.combine(total, value);
            Reducer<Long> reducer = f::combine;
            var emit = has("final") ? EmitStrategy.onWindowClose() : EmitStrategy.onWindowUpdate();
            if (!has("window")) {
                return count ? groups.count(store()) : reduce ? groups.reduce(reducer, store())
                    : groups.aggregate(start, add, store());
            }
            if (is("window", "session")) {
                var sessions = groups.windowedBy(sessionWindows()).emitStrategy(emit);
                Merger<Object, Long> merger = (key, a, b) -> f.combine(a, b);
                return count ? sessions.count(store()) : reduce ? sessions.reduce(reducer, store())
                    : sessions.aggregate(start, add, merger, store());
            }
            var windows = (is("window", "sliding")
                ? groups.windowedBy(slidingWindows()) : groups.windowedBy(timeWindows())).emitStrategy(emit);
            return count ? windows.count(store()) : reduce ? windows.reduce(reducer, store())
                : windows.aggregate(start, add, store());
        }

        Object cogroup(Functions f) {
            Initializer<Long> start = f::salt;
            Aggregator<Object, Long, Long> add = (key, value, total) -> f.combine(total, value);
            Aggregator<Object, Long, Long> remove = (key, value, total) -> f.remove(total, value);
            Merger<Object, Long> merger = (key, a, b) -> f.combine(a, b);
            var groups = grouped(0, f).cogroup(add).cogroup(grouped(1, f), remove);
            return switch (node.path("window").asText()) {
                case "" -> groups.aggregate(start, store());
                case "session" -> groups.windowedBy(sessionWindows()).aggregate(start, merger, store());
                case "sliding" -> groups.windowedBy(slidingWindows()).aggregate(start, store());
                default -> groups.windowedBy(timeWindows()).aggregate(start, store());
            };
        }

        Object tableFold(Functions f) {
            KGroupedTable<Object, Long> groups =
                table(0).groupBy(f::pair, Grouped.with(KEYS, Serdes.Long()));
            Initializer<Long> start = f::salt;
            Aggregator<Object, Long, Long> add = (key, value, total) -> f.combine(total, value);
            Aggregator<Object, Long, Long> remove = (key, value, total) -> f.remove(total, value);
            Reducer<Long> adder = f::combine, subtractor = f::remove;
            return is("fold", "count") ? groups.count(store())
                : is("fold", "reduce") ? groups.reduce(adder, subtractor, store())
                : groups.aggregate(start, add, remove, store());
        }

        String addStore() {
            var supplier = Stores.persistentKeyValueStore("store-" + id);
            builder.addStateStore(Stores.keyValueStoreBuilder(supplier, Serdes.String(), Serdes.Long()));
            return "store-" + id;
        }

        Long accumulate(KeyValueStore<Object, Long> store, Object key, Long value) {
            if (key == null) return value;
            if (value == null) return store.delete(key);
            store.put(key, functions().combine(store.get(key), value));
            return store.get(key);
        }
    }

    /** Keeps a total for each key, and reports all of them on a stream-time schedule. */
    static class Totals extends ContextualProcessor<Object, Long, Object, Long> {
        final Step step;
        KeyValueStore<Object, Long> store;

        Totals(Step step) { this.step = step; }

        @Override
        public void init(ProcessorContext<Object, Long> context) {
            super.init(context);
            store = context.getStateStore("store-" + step.id());
            context.schedule(step.millis("interval"), PunctuationType.STREAM_TIME, now -> {
                try (var rows = store.all()) {
                    rows.forEachRemaining(row -> context.forward(new Record<>(row.key, row.value, now)));
                }
            });
        }

        @Override
        public void process(Record<Object, Long> record) {
            context().forward(record.withValue(step.accumulate(store, record.key(), record.value())));
        }
    }

    static class TotalValues extends ContextualFixedKeyProcessor<Object, Long, Long> {
        final Step step;

        TotalValues(Step step) { this.step = step; }

        @Override
        public void process(FixedKeyRecord<Object, Long> record) {
            KeyValueStore<Object, Long> store = context().getStateStore("store-" + step.id());
            context().forward(record.withValue(step.accumulate(store, record.key(), record.value())));
        }
    }
}
