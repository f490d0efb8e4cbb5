import java.io.IOException;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.RecordWriter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.output.TextOutputFormat;

/** What the tuned jobs share: parsing without strings, and an index packed into one long. */
final class Cells {
  private Cells() {}

  /** Reads comma-separated integers from the line's bytes, starting at {@code from}. */
  static void parse(Text line, int from, int[] fields) {
    byte[] bytes = line.getBytes();
    int end = line.getLength();
    for (int field = 0, at = from; field < fields.length; field++, at++) {
      boolean negative = bytes[at] == '-';
      int number = 0;
      for (at += negative ? 1 : 0; at < end && bytes[at] != ','; at++) {
        number = 10 * number + bytes[at] - '0';
      }
      fields[field] = negative ? -number : number;
    }
  }

  static long pack(int row, int col) {
    return (long) row << 32 | col;
  }

  static int row(long index) {
    return (int) (index >>> 32);
  }

  static int col(long index) {
    return (int) index;
  }

  /** Spreads packed indices evenly; LongWritable's own hash sees only the column. */
  public static class Spread extends Partitioner<LongWritable, Object> {
    @Override
    public int getPartition(LongWritable index, Object value, int partitions) {
      return (row(index.get()) + col(index.get())) % partitions;
    }
  }

  /** Writes a packed index and its value as {@code row,col,value}. */
  public static class Output extends TextOutputFormat<Object, Object> {
    @Override
    public RecordWriter<Object, Object> getRecordWriter(TaskAttemptContext task)
        throws IOException, InterruptedException {
      RecordWriter<Object, Object> lines = super.getRecordWriter(task);
      return new RecordWriter<Object, Object>() {
        @Override
        public void write(Object key, Object value) throws IOException, InterruptedException {
          long index = ((LongWritable) key).get();
          lines.write(row(index) + "," + col(index) + "," + value, null);
        }

        @Override
        public void close(TaskAttemptContext task) throws IOException, InterruptedException {
          lines.close(task);
        }
      };
    }
  }
}
