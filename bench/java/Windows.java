import java.io.IOException;
import org.apache.hadoop.conf.Configuration;

/** The whole windows of a matrix, and which of them hold a cell: the quotient algorithm. */
final class Windows {
  interface Visitor {
    /** Takes a window's index, and the cell's place in it, counted row by row. */
    void visit(int row, int col, int place) throws IOException, InterruptedException;
  }

  private final int size;
  private final int stride;
  private final int lastRow;
  private final int lastCol;

  Windows(Configuration conf) {
    size = conf.getInt("bench.window", 0);
    stride = conf.getInt("bench.stride", 0);
    lastRow = (conf.getInt("bench.rows", 0) - size) / stride;
    lastCol = (conf.getInt("bench.cols", 0) - size) / stride;
  }

  void holding(int i, int j, Visitor visitor) throws IOException, InterruptedException {
    for (int row = Math.min(i / stride, lastRow); covers(row, i); row--) {
      for (int col = Math.min(j / stride, lastCol); covers(col, j); col--) {
        visitor.visit(row, col, (i - row * stride) * size + j - col * stride);
      }
    }
  }

  private boolean covers(int window, int index) {
    return window >= 0 && index < window * stride + size;
  }
}
