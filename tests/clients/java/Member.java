import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A group member on Kafka's own client that tells what it holds. ../README.md gives the contract. */
public final class Member implements ConsumerRebalanceListener {
    public static void main(String[] args) {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var waiter = new Thread(() -> input.lines().forEach(line -> {}));
        waiter.setDaemon(true);
        waiter.start();
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", args[0],
                "group.id", args[2],
                "group.protocol", args[3],
                "auto.offset.reset", "earliest",
                "auto.commit.interval.ms", 500));
        var isClassic = args[3].equals("classic");
        if (isClassic) {
            settings.put("heartbeat.interval.ms", 300);
        }
        try (var member = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            if (isClassic) {
                member.subscribe(Pattern.compile(args[1]), new Member());
            } else {
                member.subscribe(new SubscriptionPattern(args[1]), new Member());
            }
            while (waiter.isAlive()) {
                member.poll(Duration.ofMillis(100)).forEach(record -> System.out.println("read " + record.value()));
            }
        }
    }

    private static void tell(String event, Collection<TopicPartition> partitions) {
        var now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        partitions.forEach(one -> System.out.println(event + " " + one.partition() + " " + now));
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        tell("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        tell("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        tell("lost", partitions);
    }
}
