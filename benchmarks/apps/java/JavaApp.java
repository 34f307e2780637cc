import com.fasterxml.jackson.databind.JsonNode;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** Runs one workload on Kafka Streams. The only argument is the job, as JSON. */
public class JavaApp {
  public static void main(String[] args) throws Exception {
    JsonNode job = ValueSerdes.MAPPER.readTree(args[0]);
    var streams = new KafkaStreams(new Topologies(job).build(), createProperties(job));
    streams.setGlobalStateRestoreListener(new RestoreReporter(job.get("partition_count").asInt()));
    streams.setUncaughtExceptionHandler(error -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
      return null;
    });
    // Leaving the group saves the next start a session timeout.
    CloseOptions leaveGroup =
        CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leaveGroup)));
    streams.start();
  }

  static Properties createProperties(JsonNode job) {
    Properties properties = new Properties();
    properties.put("application.id", job.get("application_id").asText());
    properties.put("bootstrap.servers", job.get("bootstrap_servers").asText());
    properties.put("state.dir", job.get("state_dir").asText());
    properties.put("processing.guarantee", "exactly_once_v2");
    properties.put("statestore.cache.max.bytes", 0); // write every update, as pystreams does
    if (job.get("settings").asText().equals("tuned")) {
      properties.put("commit.interval.ms", 1000);
      properties.put("producer.batch.size", 256 * 1024);
    }
    if (job.has("session_timeout_ms")) {
      properties.put("session.timeout.ms", job.get("session_timeout_ms").asInt());
    }
    if (job.path("transactional_stores").asBoolean()) {
      properties.put("enable.transactional.statestores", true);
    }
    // With the default of 1 s, the input can end long before a closed window is emitted.
    properties.put("__emit.interval.ms.kstreams.windowed.aggregation__", 100L);
    properties.put("__emit.interval.ms.kstreams.outer.join.spurious.results.fix__", 100L);
    return properties;
  }

  static class RestoreReporter implements StateRestoreListener {
    int remainingPartitionCount;
    long recordCount;

    RestoreReporter(int partitionCount) {
      remainingPartitionCount = partitionCount;
    }

    public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

    public void onBatchRestored(TopicPartition partition, String store, long end, long count) {
      recordCount += count;
      printProgress("restoring");
    }

    public void onRestoreEnd(TopicPartition partition, String store, long total) {
      if (--remainingPartitionCount == 0) {
        printProgress("done");
      }
    }

    void printProgress(String status) {
      System.out.println("restored " + System.nanoTime() / 1000 + " " + recordCount + " " + status);
    }
  }
}
