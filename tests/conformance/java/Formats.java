import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.*;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.kstream.WindowedSerdes;
import org.apache.kafka.streams.kstream.internals.SessionWindow;
import org.apache.kafka.streams.kstream.internals.TimeWindow;
import org.apache.kafka.streams.kstream.internals.WindowedSerializer;
import org.apache.kafka.streams.kstream.internals.WindowedStreamPartitioner;
import org.apache.kafka.streams.processor.api.ProcessorSupplier;
import org.apache.kafka.streams.state.Stores;

/** Answers a JSON list of [kind, argument] with Java's bytes, partitions and descriptions. */
public class Formats {
    static final HexFormat HEX = HexFormat.of();

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var answers = new ArrayList<Object>();
        for (JsonNode question : json.readTree(System.in)) {
            Object answer = answer(question.get(0).asText(), question.get(1));
            answers.add(answer instanceof byte[] bytes ? HEX.formatHex(bytes) : answer);
        }
        System.out.write(json.writeValueAsBytes(answers));
        System.out.flush();
    }

    static Object answer(String kind, JsonNode it) {
        var timeKeys = WindowedSerdes.timeWindowedSerdeFrom(String.class, 10L).serializer();
        var sessionKeys = WindowedSerdes.sessionWindowedSerdeFrom(String.class).serializer();
        return switch (kind) {
            case "String" -> Serdes.String().serializer().serialize("t", it.asText());
            case "Bytes" -> Serdes.ByteArray().serializer().serialize("t", HEX.parseHex(it.asText()));
            case "Short" -> Serdes.Short().serializer().serialize("t", it.shortValue());
            case "Int" -> Serdes.Integer().serializer().serialize("t", it.intValue());
            case "Long" -> Serdes.Long().serializer().serialize("t", it.longValue());
            case "Float" -> Serdes.Float().serializer().serialize("t", (float) it.asDouble());
            case "Double" -> Serdes.Double().serializer().serialize("t", it.asDouble());
            case "Boolean" -> Serdes.Boolean().serializer().serialize("t", it.asBoolean());
            case "Uuid" -> Serdes.UUID().serializer().serialize("t", UUID.fromString(it.asText()));
            case "TimeWindowed" -> timeKeys.serialize("t", new Windowed<>(
                it.get(0).asText(), new TimeWindow(it.get(1).asLong(), it.get(2).asLong())));
            case "SessionWindowed" -> sessionKeys.serialize("t", new Windowed<>(
                it.get(0).asText(), new SessionWindow(it.get(1).asLong(), it.get(2).asLong())));
            case "murmur2" ->
                Utils.toPositive(Utils.murmur2(HEX.parseHex(it.get(0).asText()))) % it.get(1).asInt();
            case "windowed partition" ->
                new WindowedStreamPartitioner<String, Object>((WindowedSerializer<String>) timeKeys)
                    .partitions("t", new Windowed<>(it.get(0).asText(), new TimeWindow(10, 20)), null, new RecordHeaders(), it.get(1).asInt())
                    .get().iterator().next();
            case "describe" -> describe(it);
            default -> throw new IllegalArgumentException(kind);
        };
    }

    /** Each part is [kind, name, what it reads or writes, parents...]. */
    static String describe(JsonNode parts) {
        var topology = new Topology();
        ProcessorSupplier<String, String, Void, Void> idle = () -> new Idle();
        for (JsonNode part : parts) {
            String name = part.get(1).asText(), target = part.get(2).asText();
            var rest = new ArrayList<String>();
            for (int i = 3; i < part.size(); i++) rest.add(part.get(i).asText());
            String[] parents = rest.toArray(String[]::new);
            var store = Stores.keyValueStoreBuilder(
                Stores.inMemoryKeyValueStore(name), Serdes.String(), Serdes.String());
            switch (part.get(0).asText()) {
                case "source" -> topology.addSource(name, target.split(","));
                case "processor" -> topology.addProcessor(name, idle, parents);
                case "sink" -> topology.addSink(name, target, parents);
                case "store" -> topology.addStateStore(store, parents);
                default -> topology.addGlobalStore(
                    store.withLoggingDisabled(), name + "-source", null, null, target, name, idle);
            }
        }
        return topology.describe().toString();
    }

    static class Idle implements org.apache.kafka.streams.processor.api.Processor<String, String, Void, Void> {
        @Override
        public void process(org.apache.kafka.streams.processor.api.Record<String, String> record) {}
    }
}
