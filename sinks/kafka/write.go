package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walfeed/walfeed/sinks"
)

// recordOverhead is more than a batch of one record needs beside its key, value and headers.
const recordOverhead = 100

// murmur2 picks a keyed record's partition as Java's client does.
var murmur2 = kgo.StickyKeyPartitioner(nil).ForTopic("")

// batch holds the records of one Write. Their memory is never reused, since the client keeps it until they are sent.
type batch struct {
	records []*kgo.Record
	spare   []kgo.Record
	text    []byte
}

func (b *batch) clone(text []byte) []byte {
	if text == nil {
		return nil
	}
	if cap(b.text)-len(b.text) < len(text) {
		b.text = make([]byte, 0, max(len(text), 64<<10))
	}
	b.text = append(b.text, text...)
	return slices.Clip(b.text[len(b.text)-len(text):])
}

func (b *batch) add(record kgo.Record) {
	if len(b.spare) == 0 {
		b.spare = make([]kgo.Record, 128)
	}
	b.spare[0] = record
	b.records, b.spare = append(b.records, &b.spare[0]), b.spare[1:]
}

func (s *sink) Write(ctx context.Context, events []sinks.Event) error {
	if s.producer == nil {
		return errNotOwner
	}
	return s.classify(ctx, s.write(ctx, events))
}

// write encodes the events while the batch before them is on its way, so two batches are in memory at most.
func (s *sink) write(ctx context.Context, events []sinks.Event) error {
	if err := s.mindTimeout(ctx); err != nil {
		return err
	}
	clear(s.batch.records)
	s.batch.records = s.batch.records[:0]
	for i := range events {
		if err := s.addEvent(ctx, &events[i]); err != nil {
			return err
		}
	}
	if err := s.producer.flush(ctx); err != nil {
		return err
	}
	for _, record := range s.batch.records {
		if err := s.producer.send(ctx, record); err != nil {
			return err
		}
	}
	return nil
}

// mindTimeout acts before the broker aborts a long transaction. A copy goes on in a new one: if it
// is then cut short, the next attempt's snapshot_begin voids it. A source transaction must stay whole,
// so one that is too large stops the sink, where retrying would fail in the same way for ever.
func (s *sink) mindTimeout(ctx context.Context) error {
	timeout, sinceLast := s.producer.timeout, time.Since(s.lastWrite)
	s.lastWrite = time.Now()
	if !s.producer.inTransaction() {
		return nil
	}
	if !s.holdsChanges && time.Since(s.producer.began) > timeout/3 {
		return s.commitTransaction(ctx)
	}
	// A pause or an outage is no fault of the transaction's size.
	if s.busy += min(sinceLast, timeout/10); s.busy > timeout*8/10 {
		return sinks.Halt(fmt.Errorf("a source transaction is too large to write within Kafka's transaction time-out of %s: "+
			"raise the option transaction_timeout and the broker's transaction.max.timeout.ms, then restart walfeed", timeout))
	}
	return nil
}

func (s *sink) addEvent(ctx context.Context, e *sinks.Event) error {
	records, err := s.encoder.Records(e)
	if err != nil || len(records) == 0 || e.Table == nil && e.Op != sinks.OpMessage {
		return err
	}
	s.holdsChanges = s.holdsChanges || e.Copy == ""
	switch e.Op {
	case sinks.OpMessage:
		to, err := s.topics.ofMessages(ctx)
		if err != nil {
			return err
		}
		return s.addKeyed(to, records[0], nil)
	case sinks.OpInsert, sinks.OpUpdate, sinks.OpDelete, sinks.OpRead:
		return s.addRow(ctx, e, records)
	}
	// Those who read a renamed table's old topic learn where it went.
	if e.Change != nil && e.Change.Previous != nil {
		if was := e.Change.Previous; was.Schema != e.Table.Schema || was.Name != e.Table.Name {
			if err := s.addEverywhere(ctx, was, e.Op, records[0]); err != nil {
				return err
			}
		}
	}
	return s.addEverywhere(ctx, e.Table, e.Op, records[0])
}

func (s *sink) addRow(ctx context.Context, e *sinks.Event, records []sinks.Record) error {
	to, err := s.topics.ofTable(ctx, e.Table)
	if err != nil {
		return err
	}
	for i, record := range records {
		var headers []kgo.RecordHeader
		if last := len(records) - 1; s.debezium && e.Op == sinks.OpUpdate && last > 0 {
			// The two halves of a change of key name each other.
			header := kgo.RecordHeader{Key: "__debezium.newkey", Value: records[last].Key}
			if i == last {
				header = kgo.RecordHeader{Key: "__debezium.oldkey", Value: records[0].Key}
			}
			header.Value = s.batch.clone(header.Value)
			headers = append(headers, header)
		}
		if err := s.addKeyed(to, record, headers); err != nil {
			return err
		}
	}
	return nil
}

// addKeyed sends a record to its key's partition. Records with no key share the first, and so stay in order.
func (s *sink) addKeyed(to *topic, from sinks.Record, headers []kgo.RecordHeader) error {
	record := kgo.Record{Topic: to.name, Key: s.batch.clone(from.Key), Value: s.batch.clone(from.Value), Headers: headers}
	if err := to.admit(&record); err != nil {
		return err
	}
	s.batch.add(record)
	if added := s.batch.records[len(s.batch.records)-1]; added.Key != nil {
		added.Partition = int32(murmur2.Partition(added, int(to.partitions)))
	}
	return nil
}

// addEverywhere sends an event about a whole table to every partition, so it has its place among each key's changes.
func (s *sink) addEverywhere(ctx context.Context, table *sinks.Table, op sinks.Op, from sinks.Record) error {
	to, err := s.topics.ofTable(ctx, table)
	if err != nil {
		return err
	}
	record := kgo.Record{Topic: to.name, Value: s.batch.clone(from.Value)}
	if to.compacted {
		// Such a topic demands a key. No column has an empty name, so this is no row's.
		record.Key = []byte(`{"":"` + op.String() + `"}`)
	}
	if err := to.admit(&record); err != nil {
		return err
	}
	for record.Partition = range to.partitions {
		s.batch.add(record)
	}
	return nil
}

// admit rejects a record that the broker would refuse, with a better reason than the broker's.
func (t *topic) admit(record *kgo.Record) error {
	size := recordOverhead + len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += len(header.Key) + len(header.Value)
	}
	switch {
	case size > largestMaxBytes:
		return sinks.Reject(fmt.Errorf("a record of %d bytes for the topic %s is past the limit of %d: leave the large column out",
			size, t.name, largestMaxBytes))
	case size > int(t.maxBytes):
		return sinks.Reject(fmt.Errorf("a record of %d bytes is too large for the topic %s, which takes %d: "+
			"raise its max.message.bytes, or leave the large column out", size, t.name, t.maxBytes))
	case record.Key == nil && t.compacted:
		return sinks.Reject(fmt.Errorf("the topic %s is compacted, and a record for it has no key: set its cleanup.policy to delete, "+
			"or see that the table has a key and a replica identity", t.name))
	}
	return nil
}
