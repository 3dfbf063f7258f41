package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walfeed/walfeed/sinks"
)

// The ledger is a compacted topic with two partitions:
//
//	0  key "position"     value the position   written in each transaction
//	1  key a writer's id  value when it came   written once by each writer, outside transactions
const (
	positionPartition = 0
	claimPartition    = 1
	ledgerPartitions  = 2

	positionKey = "position"
)

// writerID tells one walfeed's sink from another's. It is stored before its claim, and then kept in the position's Mark.
type writerID string

// ledger holds a prefix's position, and says who may write under it.
type ledger struct {
	topic   string
	client  *kgo.Client
	connect []kgo.Opt
}

func ledgerConfigs() map[string]*string {
	return map[string]*string{
		"cleanup.policy": new("compact"),
		"segment.bytes":  new("67108864"), // only closed segments are compacted
	}
}

func checkLedger(found *topic) error {
	if found.partitions < ledgerPartitions {
		return sinks.Halt(fmt.Errorf("the topic %s has too few partitions: give it %d", found.name, ledgerPartitions))
	}
	return nil
}

func (l *ledger) positionRecord(at sinks.Position) *kgo.Record {
	return &kgo.Record{Topic: l.topic, Partition: positionPartition, Key: []byte(positionKey), Value: []byte(at.Encode())}
}

// claim makes the writer the prefix's owner. A cancelled produce can linger, so it waits on Flush.
func (l *ledger) claim(ctx context.Context, writer writerID) error {
	since := time.Now().UTC().Format(time.RFC3339)
	result := make(chan error, 1)
	record := &kgo.Record{Topic: l.topic, Partition: claimPartition, Key: []byte(writer), Value: []byte(since)}
	l.client.Produce(ctx, record, func(_ *kgo.Record, err error) { result <- err })
	err := l.client.Flush(ctx)
	if err == nil {
		err = <-result
	}
	if err != nil {
		return fmt.Errorf("writing to the topic %s: %w", l.topic, err)
	}
	return nil
}

// writers lists all who have claimed the prefix. The last is its owner.
func (l *ledger) writers(ctx context.Context) ([]writerID, error) {
	start, end, err := l.bounds(ctx, claimPartition, (*kadm.Client).ListEndOffsets)
	if err != nil {
		return nil, err
	}
	var writers []writerID
	err = l.read(ctx, claimPartition, start, end, func(r *kgo.Record) { writers = append(writers, writerID(r.Key)) })
	return writers, err
}

// lastPosition returns the final position. It waits for open transactions to end, so their writers must be fenced.
func (l *ledger) lastPosition(ctx context.Context) (sinks.Position, error) {
	return l.position(ctx, (*kadm.Client).ListEndOffsets)
}

// recentPosition returns a position that was committed, without waiting for anyone.
func (l *ledger) recentPosition(ctx context.Context) (sinks.Position, error) {
	return l.position(ctx, (*kadm.Client).ListCommittedOffsets)
}

type listOffsets func(*kadm.Client, context.Context, ...string) (kadm.ListedOffsets, error)

// position reads backwards in growing steps: compaction may lag by millions of records, and the newest may be aborted.
func (l *ledger) position(ctx context.Context, listEnds listOffsets) (sinks.Position, error) {
	start, end, err := l.bounds(ctx, positionPartition, listEnds)
	for step := int64(64); err == nil && end > start; step *= 8 {
		var last *kgo.Record
		from := max(start, end-step)
		err = l.read(ctx, positionPartition, from, end, func(r *kgo.Record) { last = r })
		if err == nil && last != nil {
			return sinks.DecodePosition(string(last.Value))
		}
		if from == start {
			break
		}
	}
	return sinks.Position{}, err
}

func (l *ledger) bounds(ctx context.Context, partition int32, listEnds listOffsets) (start, end int64, err error) {
	offset := func(list listOffsets) (int64, error) {
		listed, err := list(kadm.NewClient(l.client), ctx, l.topic)
		found, exists := listed.Lookup(l.topic, partition)
		if err = errors.Join(err, found.Err); err == nil && !exists {
			err = errors.New("the broker does not know the partition")
		}
		if err != nil {
			return 0, fmt.Errorf("reading the topic %s: %w", l.topic, err)
		}
		return found.Offset, nil
	}
	if start, err = offset((*kadm.Client).ListStartOffsets); err == nil {
		end, err = offset(listEnds)
	}
	return start, end, err
}

// read visits the committed records from start on, up to end at least.
func (l *ledger) read(ctx context.Context, partition int32, start, end int64, visit func(*kgo.Record)) error {
	if start >= end {
		return nil
	}
	consumer, err := kgo.NewClient(slices.Concat(l.connect, []kgo.Opt{
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.topic: {partition: kgo.NewOffset().At(start)}}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // the last offset is a transaction's marker
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.DisableFetchSessions(),
	})...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for start < end {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading the topic %s: %w", l.topic, err)
		}
		for record := range fetches.RecordsAll() {
			if start = record.Offset + 1; !record.Attrs.IsControl() {
				visit(record)
			}
		}
	}
	return nil
}
