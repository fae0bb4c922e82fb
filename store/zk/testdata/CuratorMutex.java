import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/** Arguments: servers, path. Obeys "lock" and "unlock", and echoes each when done. */
public class CuratorMutex {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryNTimes(5, 200))) {
            client.start();
            InterProcessMutex mutex = new InterProcessMutex(client, args[1]);
            BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
            for (String order; (order = orders.readLine()) != null; System.out.println(order)) {
                if (order.equals("lock")) {
                    mutex.acquire();
                } else {
                    mutex.release();
                }
            }
        }
    }
}
