import java.io.IOException;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;

/** Max pooling in the study's form: a text record for each (cell, window) pair, no combiner. */
public class MaxPoolStudy extends Driver {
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
      Text value = new Text(cell[2]);
      windows.holding(
          Integer.parseInt(cell[0]),
          Integer.parseInt(cell[1]),
          (row, col, place) -> context.write(new Text(row + "," + col), value));
    }
  }

  public static class Max extends Reducer<Text, Text, Text, Text> {
    @Override
    protected void reduce(Text window, Iterable<Text> values, Context context)
        throws IOException, InterruptedException {
      long max = Long.MIN_VALUE;
      for (Text value : values) {
        max = Math.max(max, Long.parseLong(value.toString()));
      }
      context.write(new Text(window + "," + max), null);
    }
  }

  @Override
  void define(Job job) {
    job.setMapperClass(Assign.class);
    job.setReducerClass(Max.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(Text.class);
  }
}
