package main

import (
	"bufio"
	"context"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type franzClient struct{ target }

func (c franzClient) connect(options ...kgo.Opt) *kgo.Client {
	switch mechanism, user, password := c.settings.login(); mechanism {
	case "PLAIN":
		options = append(options, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	case "SCRAM-SHA-256":
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	case "OAUTHBEARER":
		options = append(options, kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
			return oauth.Auth{Token: c.settings.token()}, nil
		})))
	}
	if timeout, given := c.settings.millis("socket.timeout.ms"); given {
		options = append(options, kgo.RequestTimeoutOverhead(timeout), kgo.DialTimeout(timeout))
	}
	if wait, given := c.settings.millis("fetch.wait.max.ms"); given {
		options = append(options, kgo.FetchMaxWait(wait))
	}
	client := must(kgo.NewClient(append(options,
		kgo.SeedBrokers(c.brokers...),
		kgo.DialTLSConfig(c.settings.tls()),
		kgo.Rack(c.settings["client.rack"]),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	)...))
	// Any other call would try to log in for ever.
	check(client.Ping(context.Background()))
	return client
}

func (c franzClient) produce(codec string, lines *bufio.Scanner) {
	codecs := map[string]kgo.CompressionCodec{
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	producer := c.connect(kgo.DefaultProduceTopic(c.topic), kgo.ProducerBatchCompression(codecs[codec]))
	defer producer.Close()
	for lines.Scan() {
		record := kgo.KeyStringRecord(lines.Text(), lines.Text())
		producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(producer.Flush(context.Background()))
}

func (c franzClient) consume(ctx context.Context, group string) {
	member := c.connect(kgo.ConsumerGroup(group), kgo.ConsumeTopics(c.topic), kgo.HeartbeatInterval(300*time.Millisecond))
	defer member.Close()
	for ctx.Err() == nil {
		fetches := member.PollFetches(ctx)
		fetches.EachError(func(_ string, partition int32, err error) { log.Println(partition, err) })
		fetches.EachRecord(func(record *kgo.Record) { printRecord(record.Partition, record.Offset, record.Value) })
	}
	check(member.CommitUncommittedOffsets(context.Background()))
}

func (c franzClient) read(ctx context.Context, partitions int) {
	starts := map[int32]kgo.Offset{}
	for partition := range int32(partitions) {
		starts[partition] = kgo.NewOffset().At(0)
	}
	reader := c.connect(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.topic: starts}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)
	defer reader.Close()
	for fetches := reader.PollFetches(ctx); ctx.Err() == nil; fetches = reader.PollFetches(ctx) {
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { printRecord(record.Partition, record.Offset, record.Value) })
	}
}
