import java.io.IOException;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;

/** Filtering, tuned: binary keys, and mappers apply the weights so that a combiner can sum. */
public class FilterTuned extends Driver {
  public static class Weigh extends Mapper<Object, Text, LongWritable, LongWritable> {
    private final LongWritable window = new LongWritable();
    private final LongWritable term = new LongWritable();
    private final int[] cell = new int[3];
    private Windows windows;
    private long[] weights;

    @Override
    protected void setup(Context context) throws IOException {
      windows = new Windows(context.getConfiguration());
      weights = Kernel.read(context);
    }

    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      Cells.parse(line, 0, cell);
      windows.holding(
          cell[0],
          cell[1],
          (row, col, place) -> {
            window.set(Cells.pack(row, col));
            term.set(weights[place] * cell[2]);
            context.write(window, term);
          });
    }
  }

  @Override
  void define(Job job) {
    job.setMapperClass(Weigh.class);
    job.setCombinerClass(LongSumReducer.class);
    job.setPartitionerClass(Cells.Spread.class);
    job.setReducerClass(LongSumReducer.class);
    job.setOutputKeyClass(LongWritable.class);
    job.setOutputValueClass(LongWritable.class);
    job.setOutputFormatClass(Cells.Output.class);
  }
}
