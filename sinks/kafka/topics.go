package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/walfeed/walfeed/sinks"
)

const (
	// defaultMaxBytes is assumed for a topic whose settings may not be read. Every broker's default allows it.
	defaultMaxBytes = 1_000_012
	// largestMaxBytes fits in the largest request that a broker takes by default.
	largestMaxBytes = 96 << 20
)

// topic is what the sink knows of one topic.
type topic struct {
	name       string
	partitions int32
	maxBytes   int32
	compacted  bool
}

// topics finds topics, and creates the missing ones.
type topics struct {
	client   *kgo.Client
	settings *settings

	tables   map[sinks.Name]*topic
	messages *topic
	// limits maps a topic's name to its maxBytes, for the producer's goroutines.
	limits sync.Map
}

func (t *topics) maxBytes(name string) int32 {
	if limit, known := t.limits.Load(name); known {
		return limit.(int32)
	}
	return defaultMaxBytes
}

func (t *topics) ofMessages(ctx context.Context) (_ *topic, err error) {
	if t.messages == nil {
		t.messages, err = t.ensure(ctx, messageTopic(t.settings.prefix), t.settings.partitions, nil)
	}
	return t.messages, err
}

func (t *topics) ofTable(ctx context.Context, shape *sinks.Table) (found *topic, err error) {
	table := sinks.Name{Schema: shape.Schema, Table: shape.Name}
	if found = t.tables[table]; found != nil {
		return found, nil
	}
	usual, fallback := topicNames(t.settings.prefix, table)
	if fallback != usual {
		if found, err = t.find(ctx, fallback); errors.Is(err, kerr.TopicAuthorizationFailed) {
			err = nil // rights may be granted topic by topic
		}
	}
	if found == nil && err == nil {
		if found, err = t.ensure(ctx, usual, t.settings.partitions, nil); errors.Is(err, kerr.InvalidTopicException) {
			found, err = t.ensure(ctx, fallback, t.settings.partitions, nil)
		}
	}
	t.tables[table] = found
	return found, err
}

// ensure returns a topic, which it creates if need be.
func (t *topics) ensure(ctx context.Context, name string, partitions int32, configs map[string]*string) (*topic, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if found, err := t.find(ctx, name); found != nil || err != nil {
		return found, err
	}
	created, err := kadm.NewClient(t.client).CreateTopic(ctx, partitions, t.settings.replication, configs, name)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, fmt.Errorf("creating the topic %s: %w", name, withDetail(err, created.ErrMessage))
	}
	for {
		if found, err := t.find(ctx, name); found != nil || err != nil {
			return found, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the brokers to learn of the topic %s: %w", name, ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func withDetail(err error, detail string) error {
	if detail == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, detail)
}

// find returns nil if the topic does not exist, or has no partitions yet.
func (t *topics) find(ctx context.Context, name string) (*topic, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// kadm would answer from a cache.
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	response, err := request.RequestWith(ctx, t.client)
	if err == nil && len(response.Topics) != 1 {
		err = errors.New("the broker's answer leaves it out")
	}
	if err == nil {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.LeaderNotAvailable) ||
		err == nil && len(response.Topics[0].Partitions) == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking for the topic %s: %w", name, err)
	}
	found := &topic{name: name, partitions: int32(len(response.Topics[0].Partitions)), maxBytes: defaultMaxBytes}
	if err := t.readConfigs(ctx, found); err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, nil // this broker has not heard of it yet
		}
		return nil, fmt.Errorf("reading the settings of the topic %s: %w", name, err)
	}
	t.limits.Store(name, found.maxBytes)
	return found, nil
}

func (t *topics) readConfigs(ctx context.Context, into *topic) error {
	described, err := kadm.NewClient(t.client).DescribeTopicConfigs(ctx, into.name)
	if denied, is := errors.AsType[*kadm.AuthError](err); is {
		return denied.Err
	} else if err != nil {
		return err
	}
	resource, err := described.On(into.name, nil)
	for _, config := range resource.Configs {
		switch config.Key {
		case "cleanup.policy":
			into.compacted = strings.Contains(config.MaybeValue(), "compact")
		case "max.message.bytes":
			if n, err := strconv.Atoi(config.MaybeValue()); err == nil {
				into.maxBytes = int32(min(max(n, 512), largestMaxBytes))
			}
		}
	}
	return errors.Join(err, resource.Err)
}
