package sinks

import (
	"fmt"
	"time"
)

// Format names a way of writing events.
type Format string

// The formats.
const (
	FormatWalfeed  Format = "walfeed"
	FormatDebezium Format = "debezium"
)

// Encoder writes events in one format. It is not safe for concurrent use.
type Encoder struct {
	native     nativeEncoder
	debezium   *debeziumEncoder // nil in walfeed's format
	set        recordSet
	change     change
	keyColumns []int
}

// NewEncoder returns an encoder for the sink's format. Debezium's has the sink's name as source.name.
func NewEncoder(config Config) *Encoder {
	if config.Format == FormatDebezium {
		return &Encoder{debezium: &debeziumEncoder{name: config.Name, database: config.Source.DatabaseName, now: time.Now}}
	}
	return &Encoder{}
}

// AppendLines appends the event as JSON Lines: one line in walfeed's format, and any number in another.
func (enc *Encoder) AppendLines(dst []byte, e *Event) ([]byte, error) {
	if enc.debezium == nil {
		return append(enc.native.appendEvent(dst, e), '\n'), nil
	}
	records, err := enc.Records(e)
	for _, record := range records {
		if record.Value != nil {
			dst = append(append(dst, record.Value...), '\n')
		}
	}
	return dst, err
}

// Records returns the event as messages for a broker, in order. They are valid until the encoder's next call.
//
// A delete is followed by a tombstone, and an update that changes the key has one for the old key.
// Besides those, walfeed's format has exactly one record for every event. Debezium's has two for a
// change of key, and none for a transaction's or a copy's bounds or for DDL.
func (enc *Encoder) Records(e *Event) ([]Record, error) {
	enc.set.reset()
	var err error
	if enc.debezium == nil {
		err = enc.addNativeRecords(e)
	} else {
		err = enc.debezium.addRecords(&enc.set, e)
	}
	if err != nil {
		return nil, Reject(fmt.Errorf("table %q.%q: %w", e.Table.Schema, e.Table.Name, err))
	}
	return enc.set.records, nil
}
