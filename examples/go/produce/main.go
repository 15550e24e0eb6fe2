// Produce stores each line of standard input once, even if calls fail on the way.
// A line is KEY:VALUE, or a value.
package main

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "raftline.example/raftlinev1"
)

const (
	attempts          = 10
	recordsPerRequest = 100
	longestLine       = 32 << 20
)

func main() {
	log.SetFlags(0)
	broker := flag.String("broker", "127.0.0.1:9092", "the address of any broker")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: produce [--broker HOST:PORT] TOPIC")
	}
	connection, err := grpc.NewClient(*broker, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil {
		err = produce(pb.NewRecordsClient(connection), flag.Arg(0))
	}
	if err != nil {
		log.Fatal("error: ", status.Convert(err).Message())
	}
}

func produce(records pb.RecordsClient, topic string) error {
	opened, err := records.OpenProducer(context.Background(), &pb.OpenProducerRequest{Topic: topic})
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, longestLine)
	arrived := make(chan *pb.NewRecord, recordsPerRequest)
	go read(lines, arrived)
	producer, sent, failed := opened.Producer, 0, 0
	for first := range arrived {
		// A request takes what has come, and waits for nothing more.
		next := []*pb.NewRecord{first}
		for len(arrived) > 0 && len(next) < recordsPerRequest {
			next = append(next, <-arrived)
		}
		response, err := send(records, &pb.ProduceRecordsRequest{Topic: topic, Producer: producer, Records: next})
		if err != nil {
			return err
		}
		producer = response.Producer
		for _, result := range response.Results {
			sent++
			if result.Error != nil {
				failed++
				log.Printf("line %d: %s", sent, result.Error.Message)
			}
		}
	}
	log.Printf("stored %d records", sent-failed)
	if failed > 0 {
		return fmt.Errorf("%d records were refused", failed)
	}
	return lines.Err()
}

func read(lines *bufio.Scanner, arrived chan<- *pb.NewRecord) {
	defer close(arrived)
	for lines.Scan() {
		record := &pb.NewRecord{Value: bytes.Clone(lines.Bytes())}
		if key, value, found := bytes.Cut(record.Value, []byte(":")); found {
			record.Key, record.Value = key, value
		}
		arrived <- record
	}
}

// send repeats the very same request, which its producer makes safe.
func send(records pb.RecordsClient, request *pb.ProduceRecordsRequest) (*pb.ProduceRecordsResponse, error) {
	for attempt := 1; ; attempt++ {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		response, err := records.Produce(ctx, request)
		cancel()
		code := status.Code(err)
		if attempt == attempts || (code != codes.Unavailable && code != codes.DeadlineExceeded) {
			return response, err
		}
		time.Sleep(time.Second)
	}
}
