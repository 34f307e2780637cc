import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.StateStore;

/** The workloads' topologies on Kafka Streams. */
class Topologies {
  static final Serde<String> STRING = Serdes.String();
  static final Serde<JsonNode> JSON = ValueSerdes.createJsonSerde();
  static final Serde<Long> DECIMAL = ValueSerdes.createDecimalSerde();
  // With the default retention, a closed window can expire before the emit timer fires.
  static final Duration EXTRA_RETENTION = Duration.ofMinutes(2);

  final StreamsBuilder builder = new StreamsBuilder();
  final JsonNode job;
  final Duration windowSize;

  Topologies(JsonNode job) {
    this.job = job;
    windowSize = Duration.ofMillis(job.get("window_ms").asLong());
  }

  Topology build() throws IOException {
    switch (getText("topology")) {
      case "transform" -> buildTransform();
      case "count" -> buildCount();
      case "enrich" -> writeJson(readStream("orders").join(readTable("users"), Topologies::merge));
      case "window" -> buildTimeWindows(windowSize);
      case "hopping" -> buildTimeWindows(windowSize.dividedBy(5));
      case "sliding" -> buildSliding();
      case "sessions" -> buildSessions();
      case "stream-join" -> buildStreamJoin();
      case "outer-join" -> buildOuterJoin();
      case "foreign-key" -> buildForeignKey();
      case "regroup" -> buildRegroup();
      case "profile" -> buildProfile();
      case "rekeyed-join" -> buildRekeyedJoin();
      case "avro" -> buildAvro();
      case "restore" -> buildRestore();
      case "backlog" -> buildBacklog();
      default -> throw new IllegalArgumentException("unknown topology " + getText("topology"));
    }
    return builder.build();
  }

  void buildTransform() {
    writeJson(readStream("orders")
        .filter((key, order) -> order.get("qty").asInt() > 1)
        .mapValues(order -> ((ObjectNode) order)
            .put("total", order.get("qty").asInt() * order.get("price").asDouble())));
  }

  void buildCount() {
    readStream("orders")
        .groupBy((key, order) -> order.get("item").asText(), Grouped.with(STRING, JSON))
        .count(Materialized.as("counts"))
        .toStream()
        .to(getText("output"), Produced.with(STRING, DECIMAL));
  }

  void buildTimeWindows(Duration advance) {
    var windows = TimeWindows.ofSizeWithNoGrace(windowSize).advanceBy(advance);
    sumQuantities(readStream("orders").groupByKey().windowedBy(windows), windowSize);
  }

  void buildSliding() {
    var windows = SlidingWindows.ofTimeDifferenceWithNoGrace(windowSize);
    sumQuantities(readStream("orders").groupByKey().windowedBy(windows), windowSize.multipliedBy(2));
  }

  void sumQuantities(TimeWindowedKStream<String, JsonNode> orders, Duration minRetention) {
    writeWindows(orders
        .emitStrategy(EmitStrategy.onWindowClose())
        .aggregate(
            () -> 0L,
            (key, order, total) -> total + order.get("qty").asLong(),
            materializeTotals(minRetention)));
  }

  void buildSessions() {
    writeWindows(readStream("orders")
        .groupByKey()
        .windowedBy(SessionWindows.ofInactivityGapWithNoGrace(windowSize))
        .emitStrategy(EmitStrategy.onWindowClose())
        .count(materializeTotals(windowSize)));
  }

  static <S extends StateStore> Materialized<String, Long, S> materializeTotals(
      Duration minRetention) {
    return Materialized.<String, Long, S>with(STRING, Serdes.Long())
        .withRetention(minRetention.plus(EXTRA_RETENTION));
  }

  void buildStreamJoin() {
    writeJson(readStream("orders").join(
        readStream("payments"),
        Topologies::merge,
        JoinWindows.ofTimeDifferenceWithNoGrace(windowSize),
        StreamJoined.with(STRING, JSON, JSON)));
  }

  void buildOuterJoin() {
    writeJson(readStream("orders").outerJoin(
        readStream("payments"),
        (JsonNode order, JsonNode payment) ->
            order == null ? payment : payment == null ? order : merge(order, payment),
        JoinWindows.ofTimeDifferenceWithNoGrace(windowSize),
        StreamJoined.with(STRING, JSON, JSON)));
  }

  void buildForeignKey() {
    writeJson(readTable("orders")
        .join(readTable("users"), (JsonNode order) -> order.get("user").asText(), Topologies::merge)
        .toStream());
  }

  void buildRegroup() {
    readTable("orders")
        .groupBy(
            (user, order) -> KeyValue.pair(order.get("item").asText(), order.get("qty").asLong()),
            Grouped.with(STRING, Serdes.Long()))
        .reduce(Long::sum, (total, qty) -> total - qty, Materialized.as("totals"))
        .toStream()
        .to(getText("output"), Produced.with(STRING, DECIMAL));
  }

  void buildProfile() {
    writeJson(readStream("orders")
        .groupByKey()
        .aggregate(
            () -> ValueSerdes.MAPPER.createObjectNode(),
            Topologies::updateProfile,
            Materialized.with(STRING, JSON))
        .toStream());
  }

  static JsonNode updateProfile(String user, JsonNode order, JsonNode profile) {
    ArrayNode items = ((ObjectNode) profile)
        .put("count", profile.path("count").asLong() + 1)
        .put("total", profile.path("total").asLong() + order.get("qty").asLong())
        .withArrayProperty("items")
        .add(order.get("item"));
    if (items.size() > 10) {
      items.remove(0);
    }
    return profile;
  }

  void buildRekeyedJoin() {
    writeJson(readStream("orders")
        .selectKey((user, order) -> order.get("item").asText())
        .join(readTable("prices"), Topologies::merge, Joined.with(STRING, JSON, JSON)));
  }

  void buildAvro() throws IOException {
    Path schemaFile = Path.of(getText("schema_directory"), "priced_order.avsc");
    Schema schema = new Schema.Parser().parse(schemaFile.toFile());
    Serde<GenericRecord> serde =
        ValueSerdes.createAvroSerde(getText("registry_url"), getText("output"), schema);
    builder.stream(getText("orders"), Consumed.with(STRING, serde))
        .filter((key, order) -> (int) order.get("qty") > 1)
        .mapValues(order -> {
          GenericRecord result = new GenericData.Record(schema);
          int fieldCount = order.getSchema().getFields().size();
          for (int index = 0; index < fieldCount; index++) {
            result.put(index, order.get(index));
          }
          result.put(fieldCount, (int) order.get("qty") * (double) order.get("price"));
          return result;
        })
        .to(getText("output"), Produced.with(STRING, serde));
  }

  void buildRestore() {
    writeJson(
        readStream("probes").join(readTable("keys"), (JsonNode probe, JsonNode value) -> value));
  }

  void buildBacklog() {
    writeWindows(readStream("orders")
        .groupBy((key, order) -> order.get("country").asText(), Grouped.with(STRING, JSON))
        .windowedBy(TimeWindows.ofSizeAndGrace(windowSize, Duration.ofSeconds(5)))
        .count());
  }

  /** Both values are freshly deserialized, so `left` can be mutated. */
  static JsonNode merge(JsonNode left, JsonNode right) {
    return ((ObjectNode) left).setAll((ObjectNode) right);
  }

  KStream<String, JsonNode> readStream(String role) {
    return builder.stream(getText(role), Consumed.with(STRING, JSON));
  }

  KTable<String, JsonNode> readTable(String role) {
    return builder.table(getText(role), Consumed.with(STRING, JSON), Materialized.as(role));
  }

  void writeWindows(KTable<Windowed<String>, Long> totals) {
    writeJson(totals.toStream().map((window, total) -> KeyValue.pair(
        window.key(),
        ValueSerdes.MAPPER.createObjectNode()
            .put("start", window.window().start())
            .put("total", total))));
  }

  void writeJson(KStream<String, JsonNode> stream) {
    stream.to(getText("output"), Produced.with(STRING, JSON));
  }

  String getText(String field) {
    return job.get(field).asText();
  }
}
