// A franz-go share consumer that tells what it gets and finishes. ../../README.md gives the contract.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var names = map[kgo.AckStatus]string{kgo.AckAccept: "accept", kgo.AckRelease: "release", kgo.AckReject: "reject"}

func verdict(record *kgo.Record) kgo.AckStatus {
	switch kind, _, _ := strings.Cut(string(record.Value), " "); {
	case kind == "bad":
		return kgo.AckReject
	case kind == "poison", kind == "flaky" && record.DeliveryCount() == 1:
		return kgo.AckRelease
	}
	return kgo.AckAccept
}

func tell(event string, record *kgo.Record, at time.Time) {
	fmt.Println(event, record.Partition, record.Offset, at.UnixMicro(), record.DeliveryCount(), names[verdict(record)])
}

// answers tells, for each partition, whether every acknowledgement since the last take has counted.
type answers struct {
	lock    sync.Mutex
	counted map[int32]bool
}

func (a *answers) add(_ *kgo.Client, results kgo.ShareAckResults) {
	a.lock.Lock()
	defer a.lock.Unlock()
	for _, result := range results {
		before, known := a.counted[result.Partition]
		a.counted[result.Partition] = result.Err == nil && (before || !known)
	}
}

func (a *answers) take() map[int32]bool {
	a.lock.Lock()
	defer a.lock.Unlock()
	taken := a.counted
	a.counted = map[int32]bool{}
	return taken
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: BROKERS TOPIC GROUP")
	}
	answered := answers{counted: map[int32]bool{}}
	worker, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.ConsumeTopics(os.Args[2]),
		kgo.ShareGroup(os.Args[3]),
		kgo.ShareMaxRecords(10),
		kgo.ShareAckCallback(answered.add),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer worker.Close()
	ctx, stop := context.WithCancel(context.Background())
	var freezes atomic.Bool
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			freezes.Store(true)
		}
		stop()
	}()
	// A poll may return records that were fetched earlier, but not before the last poll, which left none behind.
	for emptied := time.Now(); ctx.Err() == nil; {
		began := time.Now()
		records := poll(ctx, worker)
		for _, record := range records {
			tell("got", record, emptied)
		}
		emptied = began
		if len(records) > 0 && freezes.Load() {
			fmt.Println("frozen")
			<-ctx.Done()
			return
		}
		answered.take()
		for _, record := range records {
			record.Ack(verdict(record))
		}
		if worker.FlushAcks(ctx) != nil {
			return
		}
		counted := answered.take()
		for _, record := range records {
			if counted[record.Partition] {
				tell("answered", record, time.Now())
			}
		}
	}
}

func poll(ctx context.Context, worker *kgo.Client) []*kgo.Record {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	fetches := worker.PollFetches(ctx)
	fetches.EachError(func(_ string, partition int32, err error) {
		// An error of the whole group, such as a lost coordinator, has no partition.
		if partition >= 0 && !errors.Is(err, ctx.Err()) {
			log.Fatalf("partition %d: %v", partition, err)
		}
	})
	return fetches.Records()
}
