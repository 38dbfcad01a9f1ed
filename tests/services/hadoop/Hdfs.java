import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** A new NameNode and DataNode in one JVM, which runs until its input closes. The arguments are KEY=VALUE settings. */
public class Hdfs {
  public static void main(String[] settings) {
    try {
      var conf = new HdfsConfiguration();
      for (var setting : settings) {
        var parts = setting.split("=", 2);
        conf.set(parts[0], parts[1]);
      }
      DefaultMetricsSystem.setMiniClusterMode(true);
      NameNode.format(conf);
      NameNode.createNameNode(new String[0], conf);
      DataNode.createDataNode(new String[0], conf);
      System.in.readAllBytes();
    } catch (Throwable error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }
}
