// A producer and a group member for each Go client. ../README.md gives the contract.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
)

type client interface {
	// produce sends each line, and returns when all are acknowledged.
	produce(codec string, lines *bufio.Scanner)
	// consume prints records until ctx ends, and then commits and leaves.
	consume(ctx context.Context, group string)
}

type target struct {
	brokers  []string
	topic    string
	settings settings
}

func main() {
	if len(os.Args) < 6 {
		log.Fatal("usage: franz-go|sarama produce|consume|read BROKERS TOPIC CODEC|GROUP|PARTITIONS [NAME=VALUE ...]")
	}
	at := target{brokers: strings.Split(os.Args[3], ","), topic: os.Args[4], settings: parseSettings(os.Args[6:])}
	chosen := map[string]client{"franz-go": franzClient{at}, "sarama": saramaClient{at}}[os.Args[1]]
	if os.Args[2] == "produce" {
		chosen.produce(os.Args[5], bufio.NewScanner(os.Stdin))
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	if os.Args[2] == "read" {
		chosen.(franzClient).read(ctx, must(strconv.Atoi(os.Args[5])))
		return
	}
	chosen.consume(ctx, os.Args[5])
}

func printRecord(partition int32, offset int64, value []byte) {
	fmt.Printf("%d %d %s\n", partition, offset, value)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
