import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.TopicConfig;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** A producer, a group member and a reader on Kafka's own client. ../README.md gives the contract. */
public final class Client {
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private Client() {}

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "produce" -> produce(settings(args), args[2], args[3]);
            case "consume" -> consume(settings(args), args[2], args[3]);
            case "read" -> read(settings(args), args[2], Integer.parseInt(args[3]));
            case "topic-settings" -> printTopicSettings();
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    private static Map<String, Object> settings(String[] args) {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", args[1]));
        Arrays.stream(args).skip(4).map(one -> one.split("=", 2)).forEach(pair -> settings.put(pair[0], pair[1]));
        return settings;
    }

    private static void produce(Map<String, Object> settings, String topic, String codec)
            throws IOException, ExecutionException, InterruptedException {
        settings.put("compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
                sent.add(producer.send(new ProducerRecord<>(topic, line, line)));
            }
            for (var one : sent) {
                one.get();
            }
        }
    }

    private static void consume(Map<String, Object> settings, String topic, String group) {
        settings.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest", "heartbeat.interval.ms", 300));
        try (var member = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            member.subscribe(List.of(topic));
            printUntilInputEnds(member);
        }
    }

    private static void read(Map<String, Object> settings, String topic, int count) {
        settings.put("auto.offset.reset", "none");
        try (var reader = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partitions = IntStream.range(0, count).mapToObj(index -> new TopicPartition(topic, index)).toList();
            reader.assign(partitions);
            partitions.forEach(partition -> reader.seek(partition, 0));
            printUntilInputEnds(reader);
        }
    }

    private static void printUntilInputEnds(KafkaConsumer<String, String> consumer) {
        var waiter = new Thread(() -> INPUT.lines().forEach(line -> {}));
        waiter.setDaemon(true);
        waiter.start();
        while (waiter.isAlive()) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                System.out.println(record.partition() + " " + record.offset() + " " + record.value());
            }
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
