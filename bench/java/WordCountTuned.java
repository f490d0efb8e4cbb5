import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;

/** Word count, tuned: each mapper counts its split's words as bytes, and emits each once. */
public class WordCountTuned extends Driver {
  public static class Count extends Mapper<Object, Text, Text, LongWritable> {
    private final Map<Text, LongWritable> counts = new HashMap<>();
    private final Text word = new Text();

    @Override
    protected void map(Object offset, Text line, Context context) {
      byte[] bytes = line.getBytes();
      for (int start = 0, at = 0; at <= line.getLength(); at++) {
        if (at == line.getLength() || bytes[at] == ' ' || bytes[at] == '\t') {
          if (at > start) {
            word.set(bytes, start, at - start);
            count();
          }
          start = at + 1;
        }
      }
    }

    private void count() {
      LongWritable count = counts.get(word);
      if (count == null) {
        counts.put(new Text(word), new LongWritable(1));
      } else {
        count.set(count.get() + 1);
      }
    }

    @Override
    protected void cleanup(Context context) throws IOException, InterruptedException {
      for (Map.Entry<Text, LongWritable> entry : counts.entrySet()) {
        context.write(entry.getKey(), entry.getValue());
      }
    }
  }

  @Override
  void define(Job job) {
    job.setMapperClass(Count.class);
    job.setReducerClass(LongSumReducer.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(LongWritable.class);
  }
}
