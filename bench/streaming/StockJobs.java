import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.mapred.FileInputFormat;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.JobClient;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.util.GenericOptionsParser;
import org.apache.hadoop.util.VersionInfo;

/** Runs jobs made only of Hadoop's own classes, and then unpacks parts with Hadoop's codecs. */
public class StockJobs {
  /** Each argument names a file of words between NULs: -D settings, an output and its inputs. */
  public static void main(String[] files) throws Exception {
    System.out.println(VersionInfo.getVersion());
    for (String file : files) {
      try {
        run(Files.readString(Paths.get(file)).split("\0"));
      } catch (IOException failure) { // its parts will be missing, and the other jobs still count
        System.out.println(file + ": " + failure);
      }
    }
    CompressionCodecFactory codecs = new CompressionCodecFactory(new Configuration());
    for (var part : Files.walk(Paths.get("parts")).filter(Files::isRegularFile).toList()) {
      CompressionCodec codec = codecs.getCodec(new Path(part.toString()));
      if (codec != null) {
        byte[] text;
        try (InputStream packed = codec.createInputStream(Files.newInputStream(part))) {
          text = packed.readAllBytes();
        }
        Files.write(part, text);
      }
    }
  }

  private static void run(String[] words) throws Exception {
    JobConf job = new JobConf();
    String[] paths = new GenericOptionsParser(job, words).getRemainingArgs();
    FileOutputFormat.setOutputPath(job, new Path(paths[0]));
    for (int i = 1; i < paths.length; i++) {
      FileInputFormat.addInputPaths(job, paths[i]);
    }
    JobClient.runJob(job);
  }
}
