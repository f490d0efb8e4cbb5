import java.io.IOException;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** Runs a job by name. Arguments: JOB [-D name=value ...] [-files KERNEL] INPUT OUTPUT */
public abstract class Driver extends Configured implements Tool {
  /** Sets the job's mapper, reducer and intermediate types. */
  abstract void define(Job job) throws IOException;

  @Override
  public int run(String[] paths) throws Exception {
    Job job = Job.getInstance(getConf(), getClass().getName());
    job.setJarByClass(getClass());
    define(job);
    FileInputFormat.addInputPath(job, new Path(paths[0]));
    FileOutputFormat.setOutputPath(job, new Path(paths[1]));
    return job.waitForCompletion(true) ? 0 : 1;
  }

  public static void main(String[] args) throws Exception {
    Tool job = (Tool) Class.forName(args[0]).getConstructor().newInstance();
    System.exit(ToolRunner.run(job, java.util.Arrays.copyOfRange(args, 1, args.length)));
  }
}
