import java.io.IOException;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;

/**
 * A square product, tuned: binary records keyed by a tile of the result. A cell travels once for
 * each tile that needs it, not once for each result, which leaves nothing for a combiner to do.
 */
public class ProductTuned extends Driver {
  private static final int TILE = 256;

  /**
   * A record's value packs a place and the cell's value. The place counts through the tile's TILE
   * rows of the left matrix, and then its TILE columns of the right one.
   */
  public static class Replicate extends Mapper<Object, Text, LongWritable, LongWritable> {
    private final LongWritable tile = new LongWritable();
    private final LongWritable factor = new LongWritable();
    private final int[] cell = new int[3];
    private int side;

    @Override
    protected void setup(Context context) {
      side = context.getConfiguration().getInt("bench.side", 0);
    }

    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      Cells.parse(line, "A,".length(), cell);
      boolean left = line.getBytes()[0] == 'A';
      int outer = cell[left ? 0 : 1];
      int inner = cell[left ? 1 : 0];
      long place = ((left ? 0 : TILE) + outer % TILE) * side + inner;
      factor.set(place << 32 | Integer.toUnsignedLong(cell[2]));
      for (int other = 0; other * TILE < side; other++) {
        tile.set(left ? Cells.pack(outer / TILE, other) : Cells.pack(other, outer / TILE));
        context.write(tile, factor);
      }
    }
  }

  public static class Multiply
      extends Reducer<LongWritable, LongWritable, LongWritable, LongWritable> {
    @Override
    protected void reduce(LongWritable tile, Iterable<LongWritable> factors, Context context)
        throws IOException, InterruptedException {
      int side = context.getConfiguration().getInt("bench.side", 0);
      int[] vectors = new int[2 * TILE * side];
      for (LongWritable factor : factors) {
        vectors[(int) (factor.get() >>> 32)] = (int) factor.get();
      }
      int top = Cells.row(tile.get()) * TILE;
      int left = Cells.col(tile.get()) * TILE;
      for (int i = 0; i < Math.min(TILE, side - top); i++) {
        for (int k = 0; k < Math.min(TILE, side - left); k++) {
          long sum = 0;
          for (int j = 0; j < side; j++) {
            sum += (long) vectors[i * side + j] * vectors[(TILE + k) * side + j];
          }
          context.write(new LongWritable(Cells.pack(top + i, left + k)), new LongWritable(sum));
        }
      }
    }
  }

  @Override
  void define(Job job) {
    job.setMapperClass(Replicate.class);
    job.setPartitionerClass(Cells.Spread.class);
    job.setReducerClass(Multiply.class);
    job.setOutputKeyClass(LongWritable.class);
    job.setOutputValueClass(LongWritable.class);
    job.setOutputFormatClass(Cells.Output.class);
  }
}
