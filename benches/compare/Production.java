import java.io.BufferedReader;
import java.io.FileReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Sends keyed 200-byte records at a fixed rate from 50 idempotent producers, and reads them in three groups. The
 * clients have their default settings. A record's latency runs from when it was due, so a stall shows in every record
 * that it held up.
 *
 * <p>The producers take turns, each with a burst of records. Whenever Java's producer wakes, it walks every partition
 * that it has written to. With a wakeup for each record, the client would take the cores that it shares with the
 * servers, and the latencies would be its own.
 *
 * <p>Arguments: SETTINGS_FILE TOPIC RECORDS_PER_SECOND LIFETIME_SECONDS. It prints a line of JSON when it is ready,
 * and another for each command on stdin. It exits at the end of stdin, and with 1 at any failure.
 */
public class Production {
    static final int PRODUCERS = 50, BURST = 20, GROUPS = 3, RECORD_BYTES = 200, KEYS = 1_000_000;
    static final long PATIENCE_NANOS = 60_000_000_000L;
    static final Duration POLL = Duration.ofMillis(500);

    final Properties settings = new Properties();
    final String topic;
    final int rate, capacity;
    final List<Group> groups = new ArrayList<>();
    volatile long startNanos, caughtUpBytes;
    volatile int sent;
    volatile boolean sending = true, catchingUp;

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        new Production(arguments).serve();
        Runtime.getRuntime().halt(0);
    }

    Production(String[] arguments) throws Exception {
        try (var file = new FileReader(arguments[0])) {
            settings.load(file);
        }
        topic = arguments[1];
        rate = Integer.parseInt(arguments[2]);
        capacity = rate * Integer.parseInt(arguments[3]);
    }

    void serve() throws Exception {
        Thread sender = begin(), late = null;
        Window window = null;
        var commands = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("{}");
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split(" ");
            String answer = "{}";
            switch (words[0]) {
                case "open" -> window = new Window();
                case "close" -> answer = window.close();
                case "catch-up" -> late = startCatchingUp(Long.parseLong(words[1]));
                case "stop-catching-up" -> {
                    catchingUp = false;
                    late.join();
                }
                case "finish" -> {
                    sending = false;
                    sender.join();
                    awaitRecords(sent);
                }
                default -> throw new IllegalArgumentException("unknown command: " + line);
            }
            System.out.println(answer);
        }
    }

    /** Starts the groups at the end of the topic, and then the thread that sends. */
    Thread begin() throws InterruptedException {
        var positioned = new CountDownLatch(GROUPS);
        for (int index = 0; index < GROUPS; index++) {
            var group = new Group(topic + "-" + index);
            groups.add(group);
            start(() -> group.consume(positioned));
        }
        List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
        for (int index = 0; index < PRODUCERS; index++) {
            var own = with(Map.of("enable.idempotence", "true", "acks", "all"));
            producers.add(new KafkaProducer<>(own, new ByteArraySerializer(), new ByteArraySerializer()));
            producers.get(index).partitionsFor(topic);
        }
        positioned.await();
        startNanos = System.nanoTime();
        return start(() -> send(producers));
    }

    long dueNanos(int number) {
        return startNanos + (number - number % BURST) * 1_000_000_000L / rate;
    }

    /** The number of the first record that is not yet due. */
    int nextDue() {
        return ((int) ((System.nanoTime() - startNanos) * rate / 1_000_000_000L) / BURST + 1) * BURST;
    }

    void send(List<KafkaProducer<byte[], byte[]>> producers) {
        var random = new Random(1);
        for (int number = 0; sending; sent = ++number) {
            if (number == capacity) {
                throw new IllegalStateException("the workload has outlasted its lifetime");
            }
            byte[] key = ("key-" + random.nextInt(KEYS)).getBytes(), value = new byte[RECORD_BYTES];
            random.nextBytes(value);
            ByteBuffer.wrap(value).putInt(number);
            sleepUntil(dueNanos(number));
            var producer = producers.get(number / BURST % PRODUCERS);
            producer.send(new ProducerRecord<>(topic, key, value), (stored, error) -> {
                if (error != null) {
                    fail(error);
                }
            });
        }
    }

    /** Waits until every group has every record with a number below `end`. */
    void awaitRecords(int end) throws InterruptedException {
        long deadline = System.nanoTime() + PATIENCE_NANOS;
        for (Group group : groups) {
            while (group.firstMissing < end) {
                if (System.nanoTime() > deadline) {
                    throw new IllegalStateException(group.name + " never got record " + group.firstMissing
                            + ": it is lost, or this machine cannot sustain the --rate");
                }
                Thread.sleep(10);
            }
        }
    }

    /** A fourth group reads the topic from its start. Returns once that group has its first records. */
    Thread startCatchingUp(long bytesPerSecond) throws InterruptedException {
        var reading = new CountDownLatch(1);
        catchingUp = true;
        Thread thread = start(() -> {
            // Fetches of the default 50 MiB would come in bursts that stall this JVM, not the brokers.
            var own = Map.of("auto.offset.reset", "earliest", "fetch.max.bytes", "2097152");
            try (var consumer = subscribe(topic + "-late", own)) {
                for (long began = 0, bytes = 0; catchingUp; caughtUpBytes = bytes) {
                    for (var record : consumer.poll(POLL)) {
                        began = bytes == 0 ? System.nanoTime() : began;
                        bytes += record.value().length;
                    }
                    if (bytes > 0) {
                        reading.countDown();
                        sleepUntil(began + (long) (1e9 * bytes / bytesPerSecond));
                    }
                }
            }
        });
        reading.await();
        return thread;
    }

    class Group {
        final String name;
        /** By record number, and 0 until the record has come. Writing `firstMissing` publishes the entries below it. */
        final float[] latenciesMs = new float[capacity + 1];
        volatile int firstMissing;

        Group(String name) {
            this.name = name;
        }

        void consume(CountDownLatch positioned) {
            var consumer = subscribe(name, Map.of());
            while (consumer.assignment().isEmpty()) {
                consumer.poll(POLL);
            }
            consumer.assignment().forEach(consumer::position);
            positioned.countDown();
            while (true) {
                var records = consumer.poll(POLL);
                long now = System.nanoTime();
                for (var record : records) {
                    int number = ByteBuffer.wrap(record.value()).getInt();
                    if (latenciesMs[number] != 0) {
                        throw new IllegalStateException(name + " got record " + number + " twice");
                    }
                    latenciesMs[number] = (now - dueNanos(number)) / 1e6f;
                }
                int missing = firstMissing;
                while (latenciesMs[missing] != 0) {
                    missing++;
                }
                firstMissing = missing;
            }
        }
    }

    /** The records that fall due between two commands. It opens with an empty heap, so that collections are few. */
    class Window {
        final int first;
        final long collectedMs, bytes;

        Window() throws InterruptedException {
            System.gc();
            Thread.sleep(1000);
            awaitRecords(nextDue());
            first = nextDue();
            collectedMs = collectionMs();
            bytes = caughtUpBytes;
        }

        String close() throws InterruptedException {
            int count = nextDue() - first;
            long pausedMs = collectionMs() - collectedMs;
            double lateMbPerSecond = (caughtUpBytes - bytes) / 1e6 * rate / count;
            awaitRecords(first + count);
            float[] all = new float[GROUPS * count];
            for (int index = 0; index < GROUPS; index++) {
                System.arraycopy(groups.get(index).latenciesMs, first, all, index * count, count);
            }
            Arrays.sort(all);
            return String.format(
                    "{\"p50\": %s, \"p99\": %s, \"p999\": %s, \"client_gc\": %s, \"late\": %s}",
                    all[all.length / 2], all[(int) (all.length * 0.99)], all[(int) (all.length * 0.999)],
                    pausedMs, lateMbPerSecond);
        }
    }

    KafkaConsumer<byte[], byte[]> subscribe(String group, Map<String, String> more) {
        var own = with(more);
        own.put("group.id", group);
        var consumer = new KafkaConsumer<>(own, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    Properties with(Map<String, String> more) {
        var all = new Properties();
        all.putAll(settings);
        all.putAll(more);
        return all;
    }

    static long collectionMs() {
        return ManagementFactory.getGarbageCollectorMXBeans().stream().mapToLong(one -> one.getCollectionTime()).sum();
    }

    static void sleepUntil(long nanos) {
        for (long left; (left = nanos - System.nanoTime()) > 0; ) {
            LockSupport.parkNanos(left);
        }
    }

    static Thread start(Runnable work) {
        var thread = new Thread(work);
        thread.start();
        return thread;
    }

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
