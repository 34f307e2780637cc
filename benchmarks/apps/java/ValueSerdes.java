import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** JSON through Jackson, and Avro in the Confluent wire format. */
class ValueSerdes {
  static final ObjectMapper MAPPER = JsonMapper.builder()
      .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
      .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
      .build();

  interface Conversion<From, To> {
    To apply(From value) throws IOException;
  }

  static Serde<JsonNode> createJsonSerde() {
    return createSerde(MAPPER::writeValueAsBytes, MAPPER::readTree);
  }

  static Serde<Long> createDecimalSerde() {
    return createSerde(
        number -> number.toString().getBytes(StandardCharsets.US_ASCII),
        bytes -> Long.valueOf(new String(bytes, StandardCharsets.US_ASCII)));
  }

  /** Reads records as they were written, and writes them with `schema`. For one thread only. */
  static Serde<GenericRecord> createAvroSerde(String registry, String topic, Schema schema)
      throws IOException {
    byte[] request = MAPPER.writeValueAsBytes(Map.of("schema", schema.toString()));
    int id =
        sendRequest(registry + "/subjects/" + topic + "-value/versions", request).get("id").asInt();
    byte[] header = ByteBuffer.allocate(5).put((byte) 0).putInt(id).array();
    var buffer = new ByteArrayOutputStream();
    var writer = new GenericDatumWriter<GenericRecord>(schema);
    BinaryEncoder encoder = EncoderFactory.get().binaryEncoder(buffer, null);
    BinaryDecoder decoder = DecoderFactory.get().binaryDecoder(new byte[0], null);
    var readers = new HashMap<Integer, GenericDatumReader<GenericRecord>>();
    return createSerde(
        record -> {
          buffer.reset();
          buffer.write(header);
          writer.write(record, encoder);
          encoder.flush();
          return buffer.toByteArray();
        },
        bytes -> {
          int writerSchemaId = ByteBuffer.wrap(bytes).getInt(1);
          var reader = readers.get(writerSchemaId);
          if (reader == null) {
            String text =
                sendRequest(registry + "/schemas/ids/" + writerSchemaId, null).get("schema").asText();
            reader = new GenericDatumReader<>(new Schema.Parser().parse(text));
            readers.put(writerSchemaId, reader);
          }
          return reader.read(
              null, DecoderFactory.get().binaryDecoder(bytes, 5, bytes.length - 5, decoder));
        });
  }

  private static JsonNode sendRequest(String url, byte[] body) throws IOException {
    var connection = (HttpURLConnection) URI.create(url).toURL().openConnection();
    connection.setConnectTimeout(30_000);
    connection.setReadTimeout(30_000);
    connection.setRequestProperty("Accept", "application/vnd.schemaregistry.v1+json");
    if (body != null) {
      connection.setRequestProperty("Content-Type", "application/vnd.schemaregistry.v1+json");
      connection.setDoOutput(true);
      connection.getOutputStream().write(body);
    }
    return MAPPER.readTree(connection.getInputStream());
  }

  private static <T> Serde<T> createSerde(
      Conversion<T, byte[]> write, Conversion<byte[], T> read) {
    return Serdes.serdeFrom(
        (topic, value) -> convert(write, value), (topic, bytes) -> convert(read, bytes));
  }

  private static <From, To> To convert(Conversion<From, To> conversion, From value) {
    try {
      return value == null ? null : conversion.apply(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
