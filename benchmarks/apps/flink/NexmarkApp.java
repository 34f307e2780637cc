import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import javax.management.AttributeNotFoundException;
import javax.management.InstanceNotFoundException;
import javax.management.ObjectName;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;

/**
 * Runs Nexmark queries one after another, so that they share a warm JVM. Each line of standard
 * input is a job, as JSON. An unbounded job is cancelled by the next line.
 */
public class NexmarkApp {
  static final ObjectMapper JSON = new ObjectMapper();
  static final int SAMPLE_INTERVAL_MS = 50;

  public static class Job {
    public String id;
    public boolean isBounded;
    public Map<String, String> config;
    public List<String> sources;
    public String query;
    public Map<String, String> sinkOptions;
    public List<String> keyColumns;
    public List<String> partitionColumns;
    public String sideInputFile;
  }

  public static class ToEpochMs extends ScalarFunction {
    public long eval(LocalDateTime time) {
      return time.toInstant(ZoneOffset.UTC).toEpochMilli();
    }
  }

  public static class CountCharacter extends ScalarFunction {
    public long eval(String text, String character) {
      long count = 0;
      for (int index = -1; (index = text.indexOf(character.charAt(0), index + 1)) >= 0; ) {
        count++;
      }
      return count;
    }
  }

  /** A lookup in memory, since a regular join would keep every bid in state. */
  public static class FindLabel extends ScalarFunction {
    final String file;
    transient Map<Long, String> labels;

    public FindLabel(String file) {
      this.file = file;
    }

    @Override
    public void open(FunctionContext context) throws Exception {
      labels = new HashMap<>();
      for (var row : JSON.readTree(Files.readString(Path.of(file)))) {
        labels.put(row.get("id").asLong(), row.get("label").asText());
      }
    }

    public String eval(Long id) {
      return labels.get(id);
    }
  }

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      Job job = JSON.readValue(line, Job.class);
      Thread sampler = Thread.ofPlatform().daemon().start(() -> printProgress(job.id));
      String outcome = "succeeded";
      try {
        TableResult result = startJob(job);
        if (job.isBounded) {
          result.await();
        } else {
          input.readLine();
          result.getJobClient().orElseThrow().cancel().get();
        }
      } catch (Exception error) {
        outcome = "failed:";
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
          outcome += " " + cause.toString().replace('\n', ' ');
        }
      }
      sampler.interrupt();
      sampler.join();
      System.gc();
      System.out.println("finished " + job.id + " " + outcome);
    }
    System.exit(0);
  }

  static TableResult startJob(Job job) {
    var environment = TableEnvironment.create(Configuration.fromMap(job.config));
    environment.createTemporarySystemFunction("to_epoch_ms", ToEpochMs.class);
    environment.createTemporarySystemFunction("count_character", CountCharacter.class);
    environment.createTemporarySystemFunction("find_label", new FindLabel(job.sideInputFile));
    job.sources.forEach(environment::executeSql);
    Table results = environment.sqlQuery(job.query);
    var schema = Schema.newBuilder();
    for (var column : results.getResolvedSchema().getColumns()) {
      var type = column.getDataType();
      boolean isKey = job.keyColumns.contains(column.getName());
      schema.column(column.getName(), isKey ? type.notNull() : type);
    }
    if (!job.keyColumns.isEmpty()) {
      schema.primaryKey(job.keyColumns);
    }
    var sink = TableDescriptor.forConnector(job.sinkOptions.remove("connector"));
    job.sinkOptions.forEach(sink::option);
    sink.schema(schema.build()).partitionedBy(job.partitionColumns.toArray(String[]::new));
    return results.executeInsert(sink.build());
  }

  /** Prints the time and the records that each open consumer of this job has returned. */
  static void printProgress(String jobId) {
    var server = ManagementFactory.getPlatformMBeanServer();
    try {
      var pattern = new ObjectName(
          "kafka.consumer:type=consumer-fetch-manager-metrics,client-id=" + jobId + "-*");
      while (true) {
        var counts = new HashMap<String, Object>();
        for (var name : server.queryNames(pattern, null)) {
          try {
            var count = server.getAttribute(name, "records-consumed-total");
            counts.put(name.getKeyProperty("client-id").substring(jobId.length() + 1), count);
          } catch (InstanceNotFoundException | AttributeNotFoundException e) {
            continue; // the consumer is opening or closing
          }
        }
        String text = JSON.writeValueAsString(counts);
        System.out.println("progress " + jobId + " " + System.nanoTime() + " " + text);
        Thread.sleep(SAMPLE_INTERVAL_MS);
      }
    } catch (InterruptedException e) {
      return; // the job has ended
    } catch (Exception e) {
      throw new IllegalStateException(e);
    }
  }
}
