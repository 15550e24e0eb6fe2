import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.config.TopicConfig;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** A producer and a group member on Kafka's own client. ../README.md gives the contract. */
public final class Client {
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private Client() {}

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "produce" -> produce(args[1], args[2], args[3]);
            case "consume" -> consume(args[1], args[2], args[3]);
            case "transact" -> transact(args[1]);
            case "topic-settings" -> printTopicSettings();
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    private static KafkaProducer<String, String> producer(String brokers, String setting, String value) {
        return new KafkaProducer<>(
                Map.of("bootstrap.servers", brokers, setting, value), new StringSerializer(), new StringSerializer());
    }

    private static void produce(String brokers, String topic, String codec)
            throws IOException, ExecutionException, InterruptedException {
        try (var producer = producer(brokers, "compression.type", codec)) {
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
                sent.add(producer.send(new ProducerRecord<>(topic, line, line)));
            }
            for (var one : sent) {
                one.get();
            }
        }
    }

    private static void consume(String brokers, String topic, String group) {
        var waiter = new Thread(() -> INPUT.lines().forEach(line -> {}));
        waiter.setDaemon(true);
        waiter.start();
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", brokers,
                "group.id", group,
                "auto.offset.reset", "earliest",
                "heartbeat.interval.ms", 300);
        try (var member = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            member.subscribe(List.of(topic));
            while (waiter.isAlive()) {
                for (var record : member.poll(Duration.ofMillis(100))) {
                    System.out.println(record.partition() + " " + record.offset() + " " + record.value());
                }
            }
        }
    }

    private static void transact(String brokers) {
        try (var producer = producer(brokers, "transactional.id", "payments")) {
            producer.initTransactions();
        }
    }

    private static void printTopicSettings() throws IllegalAccessException {
        for (Field field : TopicConfig.class.getFields()) {
            if (field.getName().endsWith("_CONFIG") && !field.isAnnotationPresent(Deprecated.class)) {
                System.out.println(field.get(null));
            }
        }
    }
}
