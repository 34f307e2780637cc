import java.nio.file.Path;
import java.util.Collection;
import org.apache.avro.Schema;
import org.apache.avro.compiler.idl.Idl;
import org.apache.avro.idl.IdlFile;
import org.apache.avro.idl.IdlReader;

/** Prints a line of JSON for each file. avro-compiler reads only protocols; avro-idl reads all. */
public class ReadIdl {
  public static void main(String[] paths) throws Exception {
    for (String name : paths) {
      Path path = Path.of(name);
      IdlFile file = new IdlReader().parse(path);
      Collection<Schema> compiled = null;
      if (file.getProtocol() != null) {
        try (Idl idl = new Idl(path.toFile())) {
          compiled = idl.CompilationUnit().getTypes();
        }
      }
      System.out.printf(
          "{\"main\": %s, \"avro-idl\": %s, \"avro-compiler\": %s}%n",
          file.getMainSchema(), file.getNamedSchemas().values(), compiled);
    }
  }
}
