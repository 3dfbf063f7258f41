package sinks

// Format names a way of writing events.
type Format string

// The formats.
const (
	FormatWalfeed  Format = "walfeed"
	FormatDebezium Format = "debezium"
)

// Encoder writes events in one format. It is not safe for concurrent use.
type Encoder struct {
	native nativeEncoder
}

// NewEncoder returns an encoder for the sink's format.
func NewEncoder(Config) *Encoder { return &Encoder{} }

// AppendLines appends the event as JSON Lines: one line in walfeed's format, and any number in another.
func (enc *Encoder) AppendLines(dst []byte, e *Event) ([]byte, error) {
	return append(enc.native.appendEvent(dst, e), '\n'), nil
}
