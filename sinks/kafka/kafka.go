// Package kafka delivers the feed to Kafka, with a topic for each table. Importing it registers the scheme "kafka".
//
// Records and the position that follows them are committed in one Kafka transaction, so a consumer
// that reads only committed records sees each event once.
//
// A prefix has one writer: the last to add its claim to the ledger topic. Each writer has a
// transactional id of its own, so an old one that wakes up and reconnects disturbs nobody.
//
//	any writer:   takes its own id, then reads the claims, and halts unless its own is the last;
//	              then takes the ids of the predecessors that may still be writing, which fences them
//	a new writer: adds its claim before that read, under an id that walfeed has already stored
//
// An old writer that takes its id before the new one does so is fenced; one that takes it afterwards
// reads the new claim. Either way it commits nothing once the new writer goes on to read the position.
package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walfeed/walfeed/sinks"
)

func init() { sinks.Register("kafka", sinks.Driver{New: newSink, Options: optionNames}) }

// patience is how long the brokers get for one step, before the sink fails and walfeed retries.
const patience = 30 * time.Second

type sink struct {
	settings *settings
	source   sinks.Source
	debezium bool
	encoder  *sinks.Encoder

	client   *kgo.Client // for all but transactions
	topics   *topics
	ledger   *ledger
	writer   writerID
	producer *producer
	// claimID is the writer that the sink becomes, unless its saved position names one that the ledger has.
	claimID writerID

	batch batch
	// holdsChanges says that the open transaction has more than a copy's events, and so cannot be split.
	holdsChanges bool
	// busy is the open transaction's age at lastWrite, less any long stalls.
	busy      time.Duration
	lastWrite time.Time
}

func newSink(config sinks.Config) (sinks.Sink, error) {
	settings, err := parseSettings(config)
	if err != nil {
		return nil, err
	}
	config.Name = settings.prefix // Debezium's source.name
	return &sink{
		settings: settings,
		source:   config.Source,
		debezium: config.Format == sinks.FormatDebezium,
		encoder:  sinks.NewEncoder(config),
		claimID:  writerID(rand.Text()),
	}, nil
}

// ClaimAs gives the sink an id that outlives a restart, so that it knows its own claim even if it never commits.
func (s *sink) ClaimAs(id string) { s.claimID = writerID(id) }

func (s *sink) connect() error {
	options, err := s.settings.connectOptions()
	if err != nil {
		return err
	}
	if s.client, err = kgo.NewClient(options...); err != nil {
		return err
	}
	s.topics = &topics{client: s.client, settings: s.settings, tables: map[sinks.Name]*topic{}}
	s.ledger = &ledger{topic: ledgerTopic(s.settings.prefix), client: s.client, connect: options}
	return nil
}

func (s *sink) Open(ctx context.Context, saved sinks.Position) (sinks.Position, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	at, err := s.open(ctx, writerID(saved.Mark))
	return at, advise(err)
}

func (s *sink) open(ctx context.Context, writer writerID) (at sinks.Position, err error) {
	if err := s.connect(); err != nil {
		return at, err
	}
	found, err := s.topics.ensure(ctx, s.ledger.topic, ledgerPartitions, ledgerConfigs())
	if err != nil {
		return at, err
	}
	if err := checkLedger(found); err != nil {
		return at, err
	}
	writers, err := s.ledger.writers(ctx)
	if err != nil {
		return at, err
	}
	if s.writer = writer; !slices.Contains(writers, writer) {
		s.writer = s.claimID
	}
	isNew := !slices.Contains(writers, s.writer)
	if at, err = s.ledger.recentPosition(ctx); err != nil {
		return sinks.Position{}, err
	}
	if isNew && (s.isForeign(at) || at.IsZero() && writer != "" && len(writers) > 0) {
		// walfeed will refuse this position. Whoever writes here must not be fenced for that.
		return at, nil
	}
	if err := s.own(ctx, isNew, writerID(at.Mark)); err != nil {
		return sinks.Position{}, err
	}
	if at, err = s.ledger.lastPosition(ctx); !at.IsZero() {
		at.Mark = string(s.writer)
	}
	return at, err
}

func (s *sink) isForeign(at sinks.Position) bool {
	return !at.IsZero() && s.source.SystemID != 0 && (at.SystemID != s.source.SystemID || at.Database != s.source.Database)
}

func (s *sink) startProducer(ctx context.Context, writer writerID) (*producer, error) {
	options := slices.Concat(s.ledger.connect, []kgo.Opt{
		kgo.ProducerBatchCompression(s.settings.codec),
		kgo.ProducerBatchMaxBytesFn(s.topics.maxBytes),
	})
	return startProducer(ctx, options, transactionalID(s.settings.prefix, writer), s.settings.transactionTimeout)
}

// own ends what this writer left open, and only then makes sure that it is the owner. One that is not new may have
// died between its claim and the fencing. lastToCommit has fenced the writers before itself.
func (s *sink) own(ctx context.Context, isNew bool, lastToCommit writerID) (err error) {
	if s.producer, err = s.startProducer(ctx, s.writer); err != nil {
		return err
	}
	if isNew {
		if err := s.ledger.claim(ctx, s.writer); err != nil {
			return err
		}
	}
	writers, err := s.confirmOwner(ctx)
	if err != nil {
		return err
	}
	for _, predecessor := range writers[max(0, slices.Index(writers, lastToCommit)):] {
		if predecessor == s.writer {
			continue
		}
		fence, err := s.startProducer(ctx, predecessor)
		if err != nil {
			return err
		}
		fence.close()
	}
	return nil
}

// confirmOwner returns all the writers, and halts the sink if it is not the last of them.
func (s *sink) confirmOwner(ctx context.Context) ([]writerID, error) {
	writers, err := s.ledger.writers(ctx)
	switch {
	case err != nil:
		return nil, err
	case !slices.Contains(writers, s.writer):
		return nil, fmt.Errorf("the topic %s has lost this walfeed's claim: keep its cleanup.policy at compact", s.ledger.topic)
	case writers[len(writers)-1] != s.writer:
		return nil, sinks.Halt(fmt.Errorf("another walfeed has taken over the Kafka prefix %s and fenced this one: "+
			"leave it to that one or, to take it back, run `walfeed sink remove` and add the sink again", s.settings.prefix))
	}
	return writers, nil
}

func (s *sink) Commit(ctx context.Context, at sinks.Position) (sinks.Position, error) {
	if s.producer == nil {
		return at, errNotOwner
	}
	at.Mark = string(s.writer)
	err := s.producer.send(ctx, s.ledger.positionRecord(at))
	if err == nil {
		err = s.commitTransaction(ctx)
	}
	return at, s.classify(ctx, err)
}

var errNotOwner = sinks.Halt(errors.New("the Kafka prefix belongs to another source: use another prefix"))

func (s *sink) commitTransaction(ctx context.Context) error {
	s.holdsChanges, s.busy = false, 0
	return s.producer.commit(ctx)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// classify says what walfeed should do about an error in a transaction.
func (s *sink) classify(ctx context.Context, err error) error {
	switch {
	case isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return sinks.Reject(fmt.Errorf("%w: raise the topic's max.message.bytes", err))
	case isAny(err, kerr.InvalidRecord):
		return sinks.Reject(err)
	case !isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping,
		kerr.TransactionAbortable, kerr.OperationNotAttempted):
		return advise(err)
	}
	// A broker says the same to a fenced producer as to one whose transaction timed out. The ledger knows which.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, ownerErr := s.confirmOwner(ctx); ownerErr != nil {
		return advise(ownerErr)
	}
	return fmt.Errorf("the broker ended the Kafka transaction, as it does after a stall of %s, "+
		"and no other walfeed has taken over: %w", s.producer.timeout, err)
}

// advise adds the remedy to the errors that only an operator can mend.
func advise(err error) error {
	switch {
	case isAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism):
		return fmt.Errorf("%w: check the username, the password and the option sasl", err)
	case isAny(err, io.EOF):
		return fmt.Errorf("%w: the broker hung up; if it is running, check the username, the password and the options sasl and tls", err)
	case isAny(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("%w: grant walfeed's user Create, Write, Read and DescribeConfigs on it", err)
	case isAny(err, kerr.TransactionalIDAuthorizationFailed):
		return fmt.Errorf("%w: grant walfeed's user Write on the transactional ids that start with walfeed", err)
	}
	return err
}

// Check tries the connection and the rights that Open needs. It writes to no topic, and claims nothing.
func (s *sink) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := s.connect(); err != nil {
		return err
	}
	if err := s.checkLedger(ctx); err != nil {
		return advise(err)
	}
	trial, err := s.startProducer(ctx, writerID("check-"+rand.Text()))
	if err == nil {
		trial.close()
	}
	return advise(err)
}

func (s *sink) checkLedger(ctx context.Context) error {
	found, err := s.topics.find(ctx, s.ledger.topic)
	if err != nil {
		return err
	}
	if found == nil {
		admin := kadm.NewClient(s.client)
		answers, err := admin.ValidateCreateTopics(ctx, ledgerPartitions, s.settings.replication, ledgerConfigs(), s.ledger.topic)
		answer := answers[s.ledger.topic]
		if err = errors.Join(err, answer.Err); err != nil {
			return fmt.Errorf("the topic %s could not be created: %w", s.ledger.topic, withDetail(err, answer.ErrMessage))
		}
		return nil
	}
	if err := checkLedger(found); err != nil {
		return err
	}
	at, err := s.ledger.recentPosition(ctx)
	if s.isForeign(at) {
		return errNotOwner
	}
	return err
}

func (s *sink) Close() error {
	if s.producer != nil {
		s.producer.close()
	}
	if s.client != nil {
		s.client.Close()
	}
	s.producer, s.client = nil, nil
	return nil
}
