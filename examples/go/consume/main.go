// Consume prints a topic's values as a member of a group, and commits what it has printed.
package main

import (
	"bufio"
	"context"
	"flag"
	"log"
	"math"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "raftline.example/raftlinev1"
)

type member struct {
	records      pb.RecordsClient
	topic, group string
	subscription string
	left         int
}

func main() {
	log.SetFlags(0)
	broker := flag.String("broker", "127.0.0.1:9092", "the address of any broker")
	most := flag.Int("max", math.MaxInt, "stop after this many records")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: consume [--broker HOST:PORT] [--max N] TOPIC GROUP")
	}
	connection, err := grpc.NewClient(*broker, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal("error: ", err)
	}
	m := member{records: pb.NewRecordsClient(connection), topic: flag.Arg(0), group: flag.Arg(1), left: *most}
	for err = m.consume(); status.Code(err) == codes.Unavailable; err = m.consume() {
		log.Print("subscribing again: ", status.Convert(err).Message())
		time.Sleep(time.Second)
	}
	if err != nil {
		log.Fatal("error: ", status.Convert(err).Message())
	}
}

// consume is one subscription. Returning cancels it, which leaves the group.
func (m *member) consume() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := m.records.Subscribe(ctx, &pb.SubscribeRequest{Topics: []string{m.topic}, Group: m.group})
	for err == nil && m.left > 0 {
		var message *pb.SubscribeResponse
		message, err = stream.Recv()
		switch event := message.GetEvent().(type) {
		case *pb.SubscribeResponse_Subscribed:
			m.subscription = event.Subscribed.Subscription
		case *pb.SubscribeResponse_Records:
			all := event.Records.Records
			err = m.handle(ctx, all[:min(len(all), m.left)])
		case *pb.SubscribeResponse_Assigned:
			log.Print("assigned ", event.Assigned.Partitions)
		case *pb.SubscribeResponse_Revoked:
			log.Print("revoked ", event.Revoked.Partitions)
		}
	}
	return err
}

func (m *member) handle(ctx context.Context, records []*pb.Record) error {
	out := bufio.NewWriter(os.Stdout)
	// A caller that always handles the whole message can commit its NextOffsets instead.
	offsets := map[uint32]uint64{}
	for _, record := range records {
		out.Write(record.Value)
		out.WriteByte('\n')
		offsets[record.Partition] = record.Offset + 1
	}
	if err := out.Flush(); err != nil {
		return err
	}
	m.left -= len(records)
	commit := &pb.CommitRequest{Subscription: m.subscription}
	for partition, offset := range offsets {
		commit.Offsets = append(commit.Offsets, &pb.PartitionOffset{Topic: m.topic, Partition: partition, Offset: offset})
	}
	_, err := m.records.Commit(ctx, commit)
	switch status.Code(err) {
	// The group has moved on without this member, or will take the next commit in place of this one.
	case codes.Aborted, codes.Unavailable, codes.DeadlineExceeded:
		log.Print("some records may come again: ", status.Convert(err).Message())
		return nil
	}
	return err
}
