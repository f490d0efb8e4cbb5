import java.io.IOException;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;

/** Filtering in the study's form: cells travel as text, and reducers take the dot products. */
public class FilterStudy extends Driver {
  public static class Assign extends Mapper<Object, Text, Text, Text> {
    private Windows windows;

    @Override
    protected void setup(Context context) {
      windows = new Windows(context.getConfiguration());
    }

    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      String[] cell = line.toString().split(",");
      windows.holding(
          Integer.parseInt(cell[0]),
          Integer.parseInt(cell[1]),
          (row, col, place) ->
              context.write(new Text(row + "," + col), new Text(place + "," + cell[2])));
    }
  }

  public static class Dot extends Reducer<Text, Text, Text, Text> {
    private long[] weights;

    @Override
    protected void setup(Context context) throws IOException {
      weights = Kernel.read(context);
    }

    @Override
    protected void reduce(Text window, Iterable<Text> cells, Context context)
        throws IOException, InterruptedException {
      long sum = 0;
      for (Text cell : cells) {
        String[] fields = cell.toString().split(",");
        sum += weights[Integer.parseInt(fields[0])] * Long.parseLong(fields[1]);
      }
      context.write(new Text(window + "," + sum), null);
    }
  }

  @Override
  void define(Job job) {
    job.setMapperClass(Assign.class);
    job.setReducerClass(Dot.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(Text.class);
  }
}
