import java.io.FileReader;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Share consumers with their default settings, on a topic of one partition and 100-byte records. It prints a line of
 * JSON, and exits with 1 at any failure. Arguments: SETTINGS_FILE TOPIC, and then one of these.
 *
 * <p>drain WORKERS RECORDS WARM_UP_SECONDS: in each round the workers stand still while a backlog is written, and then
 * accept it. A round is timed until nine tenths of the acceptances have been answered, because the last answers come
 * with fetches that wait in vain for more. It gives the median rate of the rounds after the warm-up.
 *
 * <p>idle SECONDS WARM_UP_SECONDS: one record at a time is sent, with linger.ms=0, to one worker that waits in poll.
 * It gives the delay from the send until the poll returns.
 */
public class Queue {
    static final int RECORD_BYTES = 100, MEASURED_ROUNDS = 5, MAX_WARM_UP_ROUNDS = 10;
    static final long PATIENCE_S = 120, BETWEEN_SENDS_NANOS = 10_000_000;
    static final Duration POLL = Duration.ofMillis(500);

    final Properties settings = new Properties();
    final String topic;
    final KafkaProducer<byte[], byte[]> producer;
    // The offsets whose acceptance has been answered.
    final BitSet accepted = new BitSet();
    final Semaphore acceptances = new Semaphore(0);
    volatile CountDownLatch gate = new CountDownLatch(0);

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        var queue = new Queue(arguments[0], arguments[1], arguments[2].equals("idle"));
        System.out.println(arguments[2].equals("idle")
                ? queue.idle(nanos(arguments[3]), nanos(arguments[4]))
                : queue.drain(Integer.parseInt(arguments[3]), Integer.parseInt(arguments[4]), nanos(arguments[5])));
        Runtime.getRuntime().halt(0);
    }

    Queue(String settingsFile, String topic, boolean sendsAtOnce) throws Exception {
        try (var file = new FileReader(settingsFile)) {
            settings.load(file);
        }
        this.topic = topic;
        try (var admin = Admin.create(settings)) {
            // A worker that stands still holds records for as long as a backlog takes to write.
            var changes = Map.of("share.auto.offset.reset", "earliest", "share.record.lock.duration.ms", "60000")
                    .entrySet().stream()
                    .map(one -> new AlterConfigOp(new ConfigEntry(one.getKey(), one.getValue()), AlterConfigOp.OpType.SET));
            var group = new ConfigResource(ConfigResource.Type.GROUP, topic);
            admin.incrementalAlterConfigs(Map.of(group, changes.toList())).all().get();
        }
        var own = with(sendsAtOnce ? Map.of("linger.ms", "0") : Map.of());
        producer = new KafkaProducer<>(own, new ByteArraySerializer(), new ByteArraySerializer());
    }

    String drain(int workers, int records, long warmUpNanos) throws Exception {
        var served = new CountDownLatch(workers);
        for (int index = 0; index < workers; index++) {
            boolean[] wasServed = {false};
            startWorker(polled -> {
                if (!wasServed[0]) {
                    wasServed[0] = true;
                    served.countDown();
                }
            });
        }
        // The topic begins with one record. No round starts until every worker has had some.
        int unanswered = 1;
        for (long end = System.nanoTime() + PATIENCE_S * 1_000_000_000; !served.await(2, TimeUnit.MILLISECONDS); ) {
            check(System.nanoTime() < end, "a worker never got a record");
            send(1);
            unanswered++;
        }
        awaitAcceptances(unanswered);

        var rates = new ArrayList<Double>();
        for (long warm = System.nanoTime() + warmUpNanos, round = 0; rates.size() < MEASURED_ROUNDS; round++) {
            boolean counts = System.nanoTime() >= warm || round >= MAX_WARM_UP_ROUNDS;
            gate = new CountDownLatch(1);
            send(records);
            long began = System.nanoTime();
            gate.countDown();
            int timed = records / 10 * 9;
            awaitAcceptances(timed);
            if (counts) {
                rates.add(timed * 1e9 / (System.nanoTime() - began));
            }
            awaitAcceptances(records - timed);
        }
        rates.sort(null);
        return "{\"rate\": %s, \"slowest\": %s, \"fastest\": %s}"
                .formatted(rates.get(rates.size() / 2), rates.get(0), rates.get(rates.size() - 1));
    }

    String idle(long nanos, long warmUpNanos) throws Exception {
        var arrivals = new LinkedBlockingQueue<Long>();
        startWorker(polled -> arrivals.add(System.nanoTime()));
        awaitAcceptances(1);
        arrivals.clear();
        var delays = new ArrayList<Double>();
        for (long warm = System.nanoTime() + warmUpNanos; System.nanoTime() < warm + nanos || delays.isEmpty(); ) {
            LockSupport.parkNanos(BETWEEN_SENDS_NANOS);
            long sent = System.nanoTime();
            producer.send(record(), (metadata, error) -> failIf(error));
            Long arrived = arrivals.poll(PATIENCE_S, TimeUnit.SECONDS);
            check(arrived != null, "a record never came");
            if (sent >= warm) {
                delays.add((arrived - sent) / 1e6);
            }
        }
        delays.sort(null);
        return "{\"p50\": %s, \"p99\": %s}".formatted(delays.get(delays.size() / 2), delays.get(delays.size() * 99 / 100));
    }

    /** Each poll accepts the records of the one before it. */
    void startWorker(Consumer<ConsumerRecords<byte[], byte[]>> onRecords) {
        var own = with(Map.of("group.id", topic));
        new Thread(() -> {
            try (var worker = new KafkaShareConsumer<>(own, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
                worker.setAcknowledgementCommitCallback((offsets, error) -> {
                    failIf(error);
                    offsets.values().forEach(this::onAccepted);
                });
                worker.subscribe(List.of(topic));
                while (true) {
                    var polled = worker.poll(POLL);
                    if (!polled.isEmpty()) {
                        onRecords.accept(polled);
                        gate.await();
                    }
                }
            } catch (InterruptedException error) {
                fail(error);
            }
        }).start();
    }

    synchronized void onAccepted(Set<Long> offsets) {
        for (long offset : offsets) {
            check(!accepted.get((int) offset), "a record was accepted twice");
            accepted.set((int) offset);
        }
        acceptances.release(offsets.size());
    }

    void awaitAcceptances(int count) throws InterruptedException {
        check(acceptances.tryAcquire(count, PATIENCE_S, TimeUnit.SECONDS), "a record was never accepted");
    }

    void send(int count) {
        for (int index = 0; index < count; index++) {
            producer.send(record(), (metadata, error) -> failIf(error));
        }
        producer.flush();
    }

    ProducerRecord<byte[], byte[]> record() {
        return new ProducerRecord<>(topic, ByteBuffer.allocate(RECORD_BYTES).putLong(System.nanoTime()).array());
    }

    Properties with(Map<String, String> more) {
        var all = (Properties) settings.clone();
        all.putAll(more);
        return all;
    }

    static long nanos(String seconds) {
        return (long) (Double.parseDouble(seconds) * 1e9);
    }

    static void check(boolean holds, String otherwise) {
        failIf(holds ? null : new IllegalStateException(otherwise));
    }

    static void failIf(Exception error) {
        if (error != null) {
            fail(error);
        }
    }

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
