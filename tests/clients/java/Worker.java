import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A share consumer that tells what it gets and finishes. ../README.md gives the contract. */
public final class Worker {
    private static final int MAX_RECORDS = 10;
    private static final Duration SLOW_WORK = Duration.ofSeconds(6), BETWEEN_RENEWALS = Duration.ofMillis(200);
    private static final Map<String, Instant> SLOW_SINCE = new HashMap<>();

    private Worker() {}

    public static void main(String[] args) throws InterruptedException {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", args[0], "group.id", args[2]));
        settings.putAll(Map.of("share.acknowledgement.mode", "explicit", "max.poll.records", MAX_RECORDS));
        Arrays.stream(args).skip(3).map(one -> one.split("=", 2)).forEach(pair -> settings.put(pair[0], pair[1]));
        var freezes = new AtomicBoolean();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var listener = new Thread(() -> input.lines().forEach(line -> freezes.set(true)));
        listener.setDaemon(true);
        listener.start();
        try (var worker = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            worker.subscribe(List.of(args[1]));
            // A poll may return records that were fetched earlier, but not before the last poll that left none behind.
            long emptied = now();
            while (listener.isAlive()) {
                long began = now();
                var records = worker.poll(Duration.ofMillis(100));
                for (var record : records) {
                    print("got", record, emptied, record.deliveryCount().orElseThrow() + " " + verdict(record));
                }
                emptied = records.count() < MAX_RECORDS ? began : emptied;
                if (!records.isEmpty() && freezes.get()) {
                    System.out.println("frozen");
                    listener.join();
                } else if (!records.isEmpty()) {
                    finish(worker, records);
                }
            }
        }
    }

    private static void finish(KafkaShareConsumer<String, String> worker, ConsumerRecords<String, String> records)
            throws InterruptedException {
        var verdicts = new LinkedHashMap<ConsumerRecord<String, String>, AcknowledgeType>();
        records.forEach(record -> verdicts.put(record, verdict(record)));
        verdicts.forEach(worker::acknowledge);
        worker.commitSync().forEach((partition, failure) -> verdicts.forEach((record, verdict) -> {
            if (record.partition() == partition.partition() && failure.isEmpty()) {
                print("answered", record, now(), record.deliveryCount().orElseThrow() + " " + verdict);
            }
        }));
        if (verdicts.containsValue(AcknowledgeType.RENEW)) {
            Thread.sleep(BETWEEN_RENEWALS.toMillis());
        }
    }

    private static AcknowledgeType verdict(ConsumerRecord<String, String> record) {
        return switch (record.value().split(" ")[0]) {
            case "bad" -> AcknowledgeType.REJECT;
            case "poison" -> AcknowledgeType.RELEASE;
            case "flaky" -> record.deliveryCount().orElseThrow() == 1 ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
            case "slow" -> {
                var end = SLOW_SINCE.computeIfAbsent(record.value(), value -> Instant.now()).plus(SLOW_WORK);
                yield Instant.now().isBefore(end) ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
            }
            default -> AcknowledgeType.ACCEPT;
        };
    }

    private static void print(String event, ConsumerRecord<String, String> record, long micros, String rest) {
        var place = record.partition() + " " + record.offset();
        System.out.println(event + " " + place + " " + micros + " " + rest.toLowerCase(Locale.ROOT));
    }

    private static long now() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }
}
