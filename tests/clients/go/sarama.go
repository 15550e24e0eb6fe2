package main

import (
	"bufio"
	"context"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
)

type saramaClient struct{ target }

func (c saramaClient) config() *sarama.Config {
	sarama.Logger = log.New(os.Stderr, "", log.Lmicroseconds)
	config := sarama.NewConfig()
	config.Metadata.Retry.Max = 100
	config.Net.TLS.Config = c.settings.tls()
	config.Net.TLS.Enable = config.Net.TLS.Config != nil
	// sarama comes with no SCRAM, so only PLAIN works here.
	if mechanism, user, password := c.settings.login(); mechanism != "" {
		sasl := &config.Net.SASL
		sasl.Enable, sasl.Mechanism, sasl.User, sasl.Password = true, sarama.SASLMechanism(mechanism), user, password
	}
	return config
}

func (c saramaClient) produce(codec string, lines *bufio.Scanner) {
	config := c.config()
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Retry.Max = 300
	config.Producer.Flush.Frequency = 5 * time.Millisecond
	config.Net.MaxOpenRequests = 1
	producer := must(sarama.NewAsyncProducer(c.brokers, config))
	go func() {
		for lines.Scan() {
			line := sarama.StringEncoder(lines.Text())
			producer.Input() <- &sarama.ProducerMessage{Topic: c.topic, Key: line, Value: line}
		}
		producer.AsyncClose()
	}()
	for err := range producer.Errors() {
		check(err)
	}
}

func (c saramaClient) consume(ctx context.Context, group string) {
	config := c.config()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Retry.Backoff = 250 * time.Millisecond
	config.Consumer.Group.Heartbeat.Interval = 300 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff = 250 * time.Millisecond
	member := must(sarama.NewConsumerGroup(c.brokers, group, config))
	// Each call lasts for one generation of the group.
	for ctx.Err() == nil {
		if err := member.Consume(ctx, []string{c.topic}, c); err != nil {
			log.Println(err)
		}
	}
	check(member.Close())
}

func (saramaClient) Setup(sarama.ConsumerGroupSession) error { return nil }

func (saramaClient) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaClient) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		printRecord(message.Partition, message.Offset, message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}
