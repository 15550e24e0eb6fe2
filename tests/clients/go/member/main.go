// A franz-go group member that tells what it holds. ../../README.md gives the contract.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func tell(event string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(ctx context.Context, member *kgo.Client, topics map[string][]int32) {
		if event == "revoked" {
			if err := member.CommitUncommittedOffsets(ctx); err != nil {
				log.Println(err)
			}
		}
		for _, partitions := range topics {
			for _, partition := range partitions {
				fmt.Println(event, partition, time.Now().UnixMicro())
			}
		}
	}
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: BROKERS PATTERN GROUP classic|consumer")
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.ConsumeTopics(os.Args[2]),
		kgo.ConsumeRegex(),
		kgo.ConsumerGroup(os.Args[3]),
		kgo.HeartbeatInterval(300 * time.Millisecond),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.AutoCommitInterval(500 * time.Millisecond),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(tell("assigned")),
		kgo.OnPartitionsRevoked(tell("revoked")),
		kgo.OnPartitionsLost(tell("lost")),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	}
	if os.Args[4] == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	member, err := kgo.NewClient(options...)
	if err != nil {
		log.Fatal(err)
	}
	defer member.CloseAllowingRebalance()
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	for ctx.Err() == nil {
		member.PollFetches(ctx).EachRecord(func(record *kgo.Record) { fmt.Println("read", string(record.Value)) })
		member.AllowRebalance()
	}
}
