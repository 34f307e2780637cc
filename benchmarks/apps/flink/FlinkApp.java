import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.TableEnvironment;

/** Runs one workload as Flink SQL on an embedded cluster. The only argument is the job, as JSON. */
public class FlinkApp {
  static final String ORDER_COLUMNS =
      "order_id BIGINT, `user` STRING, item STRING, qty INT, price DOUBLE, country STRING,"
          + " ts BIGINT";

  final JsonNode job;
  final TableEnvironment environment;

  FlinkApp(JsonNode job) {
    this.job = job;
    environment = TableEnvironment.create(Configuration.fromMap(createConfig()));
  }

  public static void main(String[] args) throws Exception {
    new FlinkApp(new ObjectMapper().readTree(args[0])).run();
  }

  void run() throws Exception {
    long windowMs = job.get("window_ms").asLong();
    String size = formatInterval(windowMs);
    String advance = formatInterval(windowMs / 5);
    String query = switch (getText("topology")) {
      case "transform" -> buildTransform();
      case "window" ->
          buildWindows("TUMBLE(TABLE orders, DESCRIPTOR(event_time), " + size + ")", "SUM(qty)");
      case "hopping" -> buildWindows(
          "HOP(TABLE orders, DESCRIPTOR(event_time), " + advance + ", " + size + ")", "SUM(qty)");
      case "sessions" -> buildWindows(
          "SESSION(TABLE orders PARTITION BY record_key, DESCRIPTOR(event_time), " + size + ")",
          "COUNT(*)");
      default -> throw new IllegalArgumentException("unknown topology " + getText("topology"));
    };
    environment.executeSql("INSERT INTO results " + query).await();
  }

  Map<String, String> createConfig() {
    Path stateDirectory = Path.of(getText("state_dir"));
    var config = new HashMap<String, String>();
    config.put("rest.bind-address", "127.0.0.1");
    config.put("jobmanager.bind-host", "127.0.0.1");
    config.put("taskmanager.bind-host", "127.0.0.1");
    config.put("parallelism.default", "1");
    config.put("restart-strategy.type", "none");
    config.put("table.local-time-zone", "UTC");
    config.put("pipeline.object-reuse", "true");
    config.put("execution.checkpointing.interval", "3 s");
    config.put("execution.checkpointing.incremental", "true");
    config.put("execution.checkpointing.dir", stateDirectory.toUri().toString());
    config.put("state.backend.type", "rocksdb");
    config.put("state.backend.rocksdb.timer-service.factory", "HEAP");
    config.put("state.backend.rocksdb.use-bloom-filter", "true");
    config.put("taskmanager.memory.managed.size", "1 gb");
    // Barriers queue behind buffered records, so large buffers would delay checkpoints.
    config.put("taskmanager.network.memory.buffer-debloat.enabled", "true");
    return config;
  }

  String buildTransform() {
    createSource(ORDER_COLUMNS);
    createSink(ORDER_COLUMNS + ", total DOUBLE");
    return "SELECT *, qty * price FROM orders WHERE qty > 1";
  }

  String buildWindows(String windowFunction, String aggregate) {
    // Only qty is declared, so that the JSON parser skips the other fields.
    createSource("""
        qty INT, event_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
        WATERMARK FOR event_time AS event_time - INTERVAL '0.001' SECOND""");
    createSink("`start` BIGINT, total BIGINT");
    return """
        SELECT record_key,
          CAST(TIMESTAMPDIFF(SECOND, TIMESTAMP '1970-01-01 00:00:00', window_start) AS BIGINT)
            * 1000 + MOD(EXTRACT(MILLISECOND FROM window_start), 1000),
          %s
        FROM TABLE(%s) GROUP BY record_key, window_start, window_end"""
        .formatted(aggregate, windowFunction);
  }

  void createSource(String columns) {
    createTable("orders", columns, """
        'topic' = '%s', 'properties.group.id' = '%s', 'scan.startup.mode' = 'earliest-offset',
        'properties.isolation.level' = 'read_committed'"""
        .formatted(getText("orders"), getText("application_id")));
  }

  void createSink(String columns) {
    createTable("results", columns, """
        'topic' = '%s', 'sink.delivery-guarantee' = 'exactly-once',
        'sink.transactional-id-prefix' = '%s', 'properties.transaction.timeout.ms' = '600000',
        'properties.linger.ms' = '100', 'properties.batch.size' = '262144'"""
        .formatted(getText("output"), getText("application_id")));
  }

  void createTable(String name, String columns, String options) {
    environment.executeSql("""
        CREATE TABLE %s (record_key STRING, %s) WITH (
          'connector' = 'kafka', 'properties.bootstrap.servers' = '%s',
          'key.format' = 'raw', 'key.fields' = 'record_key',
          'value.format' = 'json', 'value.fields-include' = 'EXCEPT_KEY', %s)"""
        .formatted(name, columns, getText("bootstrap_servers"), options));
  }

  static String formatInterval(long milliseconds) {
    return "INTERVAL '0 00:%02d:%02d.%03d' DAY TO SECOND(3)"
        .formatted(milliseconds / 60_000, milliseconds / 1000 % 60, milliseconds % 1000);
  }

  String getText(String field) {
    return job.get(field).asText();
  }
}
