import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.JobContext;

/** The filter's weights, broadcast as the job's one cached file. */
final class Kernel {
  private Kernel() {}

  /** Returns the weights row by row. */
  static long[] read(JobContext context) throws IOException {
    int size = context.getConfiguration().getInt("bench.window", 0);
    long[] weights = new long[size * size];
    Path path = new Path(context.getCacheFiles()[0].getPath());
    FileSystem files = FileSystem.get(context.getCacheFiles()[0], context.getConfiguration());
    try (BufferedReader lines =
        new BufferedReader(new InputStreamReader(files.open(path), StandardCharsets.UTF_8))) {
      for (String line; (line = lines.readLine()) != null; ) {
        String[] cell = line.split(",");
        int place = Integer.parseInt(cell[0]) * size + Integer.parseInt(cell[1]);
        weights[place] = Long.parseLong(cell[2]);
      }
    }
    return weights;
  }
}
