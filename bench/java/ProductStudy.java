import java.io.IOException;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;

/** A square product in the study's one-pass form: a cell goes to every result that needs it. */
public class ProductStudy extends Driver {
  public static class Replicate extends Mapper<Object, Text, Text, Text> {
    private int side;

    @Override
    protected void setup(Context context) {
      side = context.getConfiguration().getInt("bench.side", 0);
    }

    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      String[] cell = line.toString().split(",");
      boolean left = cell[0].equals("A");
      Text factor = new Text(cell[0] + "," + cell[left ? 2 : 1] + "," + cell[3]);
      for (int other = 0; other < side; other++) {
        context.write(new Text(left ? cell[1] + "," + other : other + "," + cell[2]), factor);
      }
    }
  }

  public static class Dot extends Reducer<Text, Text, Text, Text> {
    private int side;

    @Override
    protected void setup(Context context) {
      side = context.getConfiguration().getInt("bench.side", 0);
    }

    @Override
    protected void reduce(Text index, Iterable<Text> factors, Context context)
        throws IOException, InterruptedException {
      long[] row = new long[side];
      long[] col = new long[side];
      for (Text factor : factors) {
        String[] fields = factor.toString().split(",");
        long[] vector = fields[0].equals("A") ? row : col;
        vector[Integer.parseInt(fields[1])] = Long.parseLong(fields[2]);
      }
      long sum = 0;
      for (int j = 0; j < side; j++) {
        sum += row[j] * col[j];
      }
      context.write(new Text(index + "," + sum), null);
    }
  }

  @Override
  void define(Job job) {
    job.setMapperClass(Replicate.class);
    job.setReducerClass(Dot.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(Text.class);
  }
}
