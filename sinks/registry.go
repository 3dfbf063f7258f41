package sinks

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Config is what the user said about one sink, and what walfeed knows of the source.
type Config struct {
	// Name is safe to print.
	Name string
	// URL is as the user wrote it. It and Options may hold secrets, so they must stay out of errors.
	URL string
	// Options holds the driver's own keys from the sink's table in the configuration file.
	Options map[string]string
	Format  Format
	// Decimals and Schemas are options of Debezium's formats, which an [Encoder] applies.
	Decimals Decimals
	Schemas  bool
	// ExtensionText says that values of PostGIS's and contrib's types come as the server's text, and not raw.
	ExtensionText bool
	// Source is zero when walfeed only validates the configuration.
	Source Source
	// Reporter tells the status what goes on during a long call to the sink.
	Reporter Reporter
}

// Source identifies the database that the events come from.
type Source struct {
	SystemID SystemID
	Database OID
	// DatabaseName is the name of that database.
	DatabaseName string
	// FormerSystemID and FormerDatabase are what it was before pg_upgrade, if the feed has gone on across that.
	FormerSystemID SystemID
	FormerDatabase OID
}

// Driver makes the sinks of one URL scheme.
type Driver struct {
	// New validates the configuration and does no I/O. Its error is reported as wrong usage.
	New func(Config) (Sink, error)
	// Options lists the keys that Config.Options may have.
	Options []string
	// Immediate says that readers see events once Write has returned, or moments later with no further call. Commit then
	// matters only for recovery, so walfeed calls it about once a second instead of whenever the feed pauses.
	Immediate bool
	// ConnectsLate says that Open does not reach the destination. The status then calls the sink untried until
	// the destination has accepted an event.
	ConnectsLate bool
	// PartitionRoot says that the sink always gets partitions under their root. Unless the user says otherwise, it then
	// gets a new copy of the root when a partition's rows leave, and so may ignore OpPartition.
	PartitionRoot bool
	// ExtensionText says that the sink always gets [Config.ExtensionText], as a database needs.
	ExtensionText bool
	// Outbox says that the sink publishes [Event.Outbox].
	Outbox bool
	// Avro says that the sink takes [FormatAvro].
	Avro bool
}

var registry = struct {
	sync.Mutex
	drivers map[string]Driver
}{drivers: map[string]Driver{}}

// Register makes a driver available under a URL scheme. Call it from an init function.
// It panics if the scheme is taken.
func Register(scheme string, driver Driver) {
	registry.Lock()
	defer registry.Unlock()
	if _, taken := registry.drivers[scheme]; taken {
		panic("sinks: two drivers for the scheme " + scheme)
	}
	registry.drivers[scheme] = driver
}

// Lookup returns the driver for a sink's URL, whose scheme is all before the first colon.
func Lookup(url string) (Driver, error) {
	registry.Lock()
	defer registry.Unlock()
	scheme, _, _ := strings.Cut(url, ":")
	if driver, found := registry.drivers[strings.ToLower(scheme)]; found {
		return driver, nil
	}
	// What is not a scheme may be a connection string with a password in it.
	if end := strings.IndexAny(scheme, "= @"); end >= 0 {
		scheme = scheme[:end] + "…"
	}
	known := strings.Join(slices.Sorted(maps.Keys(registry.drivers)), ", ")
	return Driver{}, fmt.Errorf("no sink has the scheme %q: use one of %s, or none", scheme, known)
}
