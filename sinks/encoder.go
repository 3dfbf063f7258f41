package sinks

import (
	"context"
	"errors"
	"fmt"

	"github.com/walfeed/walfeed/internal/format"
	"github.com/walfeed/walfeed/internal/format/avro"
	"github.com/walfeed/walfeed/internal/format/debezium"
	"github.com/walfeed/walfeed/internal/format/native"
)

// Format names a way of writing events.
type Format string

// The formats.
const (
	FormatWalfeed  Format = "walfeed"
	FormatDebezium Format = "debezium"
	// FormatAvro is Debezium's envelope in Avro. It is not text, and needs [NewRegistryEncoder].
	FormatAvro Format = "avro"
)

// Decimals says how Debezium's formats write numeric and money. The zero value means base64.
type Decimals = format.Decimals

// The ways of writing decimals.
const (
	DecimalsAsBase64 = format.DecimalsAsBase64
	DecimalsAsString = format.DecimalsAsString
	DecimalsAsDouble = format.DecimalsAsDouble
)

// Registry says where [FormatAvro] registers its schemas, and under which topics.
type Registry = format.Registry

// formats has the constructor of each format. They do no I/O.
var formats = map[Format]func(format.Config) format.Format{
	FormatWalfeed: func(format.Config) format.Format { return native.New() },
	FormatDebezium: func(config format.Config) format.Format {
		if config.Schemas {
			return debezium.NewWithSchemas(config)
		}
		return debezium.New(config)
	},
	FormatAvro: func(config format.Config) format.Format { return avro.New(config) },
}

// Record is one message for a broker. Key is a JSON object of the row's key, or nil if the record has none.
// Value is one JSON object with no newline after it. It is nil in a tombstone, which tells a compacting broker to forget Key.
type Record = format.Record

// Encoder writes events in one format. It is not safe for concurrent use.
//
// A sink returns an encoder's error as it is: it is already [ErrRejected], [ErrHalted] or a passing one.
type Encoder struct {
	format format.Format
	lines  format.LineWriter // the format again, if it is one
	set    format.RecordSet
}

// NewEncoder returns an encoder for the sink's format. Debezium's has the sink's name as source.name.
func NewEncoder(config Config) *Encoder { return NewRegistryEncoder(config, Registry{}) }

// NewRegistryEncoder is [NewEncoder] for a driver that takes [FormatAvro]. Other formats ignore the registry.
func NewRegistryEncoder(config Config, registry Registry) *Encoder {
	enc := new(Encoder)
	enc.configure(config, registry)
	return enc
}

func (enc *Encoder) configure(config Config, registry Registry) {
	newFormat, known := formats[config.Format]
	if !known {
		newFormat = formats[FormatWalfeed]
	}
	enc.format = newFormat(format.Config{
		Name:          config.Name,
		Database:      config.Source.DatabaseName,
		ExtensionText: config.ExtensionText,
		Decimals:      config.Decimals,
		Schemas:       config.Schemas,
		Registry:      registry,
	})
	enc.lines, _ = enc.format.(format.LineWriter)
}

// Check tries any service that the format needs, and changes nothing there.
func (enc *Encoder) Check(ctx context.Context) error {
	if checker, is := enc.format.(format.Checker); is {
		return checker.Check(ctx)
	}
	return nil
}

// AppendLines appends the event as JSON Lines: one line in walfeed's format, and any number in another.
func (enc *Encoder) AppendLines(dst []byte, e *Event) ([]byte, error) {
	if enc.lines != nil {
		extended, err := enc.lines.AppendLines(dst, e)
		if err != nil {
			return dst, classify(err, e)
		}
		return extended, nil
	}
	records, err := enc.Records(e)
	for _, record := range records {
		if record.Value != nil {
			dst = append(append(dst, record.Value...), '\n')
		}
	}
	return dst, err
}

// largeRows is the size from which an event's rows are not worth copying.
const largeRows = 256 << 10

// SplitLarge returns what [Encoder.AppendLines] would append, in pieces that refer to the event's rows and are valid
// for as long as those are. It returns nil if the rows are small, or if the format has to rewrite them.
func (enc *Encoder) SplitLarge(e *Event) (pieces [][]byte, err error) {
	if len(e.Old)+len(e.New) >= largeRows {
		pieces, err = enc.split(e) // apart, so that the test above is inlined
	}
	return
}

func (enc *Encoder) split(e *Event) ([][]byte, error) {
	splitter, can := enc.format.(format.LineSplitter)
	if !can {
		return nil, nil
	}
	pieces, err := splitter.SplitLine(e)
	if err != nil {
		return nil, classify(err, e)
	}
	return pieces, nil
}

// Records is [Encoder.RecordsContext] with no way to cancel it.
func (enc *Encoder) Records(e *Event) ([]Record, error) {
	return enc.RecordsContext(context.Background(), e)
}

// RecordsContext returns the event as messages for a broker, in order. They are valid until the encoder's next call.
// The context ends any I/O that the format needs.
//
// A delete is followed by a tombstone, and an update that changes the key has one for the old key.
// Besides those, walfeed's format has exactly one record for every event. Debezium's has two for a
// change of key, and none for a transaction's or a copy's bounds or for DDL.
func (enc *Encoder) RecordsContext(ctx context.Context, e *Event) ([]Record, error) {
	if enc.format == nil { // the zero Encoder writes walfeed's format
		enc.configure(Config{}, Registry{})
	}
	enc.set.Reset()
	if err := enc.format.AddRecords(ctx, &enc.set, e); err != nil {
		return nil, classify(err, e)
	}
	return enc.set.Records(), nil
}

// classify names the event's table in a format's error, and tells walfeed whether trying again can help.
func classify(err error, e *Event) error {
	if e.Table != nil {
		err = fmt.Errorf("table %q.%q: %w", e.Table.Schema, e.Table.Name, err)
	}
	switch {
	case errors.Is(err, format.ErrRefused):
		return Reject(err)
	case errors.Is(err, format.ErrHalted):
		return Halt(err)
	}
	return err
}
