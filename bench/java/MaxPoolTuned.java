import java.io.IOException;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;

/** Max pooling, tuned: binary keys and values, reused objects, and a combiner. */
public class MaxPoolTuned extends Driver {
  public static class Assign extends Mapper<Object, Text, LongWritable, IntWritable> {
    private final LongWritable window = new LongWritable();
    private final IntWritable value = new IntWritable();
    private final int[] cell = new int[3];
    private Windows windows;

    @Override
    protected void setup(Context context) {
      windows = new Windows(context.getConfiguration());
    }

    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      Cells.parse(line, 0, cell);
      value.set(cell[2]);
      windows.holding(
          cell[0],
          cell[1],
          (row, col, place) -> {
            window.set(Cells.pack(row, col));
            context.write(window, value);
          });
    }
  }

  public static class Max extends Reducer<LongWritable, IntWritable, LongWritable, IntWritable> {
    private final IntWritable result = new IntWritable();

    @Override
    protected void reduce(LongWritable window, Iterable<IntWritable> values, Context context)
        throws IOException, InterruptedException {
      int max = Integer.MIN_VALUE;
      for (IntWritable value : values) {
        max = Math.max(max, value.get());
      }
      result.set(max);
      context.write(window, result);
    }
  }

  @Override
  void define(Job job) {
    job.setMapperClass(Assign.class);
    job.setCombinerClass(Max.class);
    job.setPartitionerClass(Cells.Spread.class);
    job.setReducerClass(Max.class);
    job.setOutputKeyClass(LongWritable.class);
    job.setOutputValueClass(IntWritable.class);
    job.setOutputFormatClass(Cells.Output.class);
  }
}
