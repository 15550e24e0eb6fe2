import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Commits one transaction after another, each with a record for every partition. Prints the median and the 99th
 * percentile of their times in milliseconds, after three times as long to warm up.
 * Arguments: BOOTSTRAP TOPIC SECONDS.
 */
public class Commits {
    public static void main(String[] arguments) {
        String topic = arguments[1];
        long nanos = (long) (Double.parseDouble(arguments[2]) * 1e9);
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "transactional.id", topic);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.initTransactions();
            run(producer, topic, 3 * nanos);
            List<Double> times = run(producer, topic, nanos);
            times.sort(null);
            System.out.println(times.get(times.size() / 2) + " " + times.get(times.size() * 99 / 100));
        }
    }

    private static List<Double> run(KafkaProducer<byte[], byte[]> producer, String topic, long nanos) {
        int partitions = producer.partitionsFor(topic).size();
        List<Double> times = new ArrayList<>();
        for (long end = System.nanoTime() + nanos, started; (started = System.nanoTime()) < end; ) {
            producer.beginTransaction();
            for (int partition = 0; partition < partitions; partition++) {
                producer.send(new ProducerRecord<>(topic, partition, null, new byte[1024]));
            }
            producer.commitTransaction();
            times.add((System.nanoTime() - started) / 1e6);
        }
        return times;
    }
}
