package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/walfeed/walfeed/internal/base/units"
	"github.com/walfeed/walfeed/sinks"
	"github.com/walfeed/walfeed/sinks/internal/tlsfiles"
)

var optionNames = []string{
	"aws_credentials_command", "compression", "oauth_extensions", "oauth_scope", "oauth_token_file", "oauth_token_url",
	"on_topic_deleted", "partitions", "password", "registry", "replication_factor", "sasl",
	"tls", "tls_ca_file", "tls_cert_file", "tls_key_file", "transaction_timeout", "username",
}

var (
	codecs = map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	validPrefix = regexp.MustCompile(`^[a-zA-Z0-9_-][a-zA-Z0-9._-]{0,149}$`)

	errURL = errors.New("a Kafka sink's URL is kafka://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...]/PREFIX[?OPTION=VALUE], " +
		"with any special character of the password percent-encoded")
)

const (
	// brokersChoice leaves a new topic's setting to the broker.
	brokersChoice = -1
	// defaultTransactionTimeout is the most that a broker allows unless it is told otherwise.
	defaultTransactionTimeout = 15 * time.Minute
)

// settings are a sink's URL and options, validated.
type settings struct {
	brokers []string
	prefix  string
	// registry has the URLs of the schema registry.
	registry []string

	useTLS bool
	tls    tlsfiles.Files
	sasl   sasl.Mechanism

	partitions  int32
	replication int16
	codec       kgo.CompressionCodec
	// recreateTopics says that a deleted topic is made again, empty.
	recreateTopics bool
	// transactionTimeout is zero if the user chose none.
	transactionTimeout time.Duration
}

func parseSettings(config sinks.Config) (*settings, error) {
	s := &settings{}
	options, err := s.parseURL(config.URL)
	if err != nil {
		return nil, err
	}
	maps.Copy(options, config.Options)
	for name := range options {
		if !slices.Contains(optionNames, name) {
			return nil, fmt.Errorf("a Kafka sink has no option %q: use one of %s", name, strings.Join(optionNames, ", "))
		}
	}
	return s, errors.Join(s.parseTLS(options), s.parseSASL(options), s.parseTuning(options), s.parseRegistry(options, config.Format))
}

func (s *settings) parseRegistry(options map[string]string, format sinks.Format) error {
	list := options["registry"]
	switch {
	case format != sinks.FormatAvro && list == "":
		return nil
	case format != sinks.FormatAvro:
		return errors.New("the option registry is only for the format avro: set that, or remove the option")
	case list == "":
		return errors.New("the format avro needs the option registry, such as http://localhost:8081")
	}
	for address := range strings.SplitSeq(list, ",") {
		address = strings.TrimSpace(address)
		if !isHTTP(address) {
			return errors.New("the option registry must be http[s]://[USER:PASSWORD@]HOST[:PORT], with any password percent-encoded")
		}
		s.registry = append(s.registry, address)
	}
	return nil
}

// parseURL returns the options in the URL. Its errors quote nothing, since any part may be a misplaced password.
func (s *settings) parseURL(text string) (map[string]string, error) {
	_, rest, found := strings.Cut(text, "://")
	authority, path, _ := strings.Cut(rest, "/")
	hosts := strings.LastIndexByte(authority, '@') + 1
	// net/url takes one host only.
	parsed, err := url.Parse("kafka://" + authority[:hosts] + "brokers/" + path)
	if !found || err != nil || parsed.Fragment != "" || strings.Contains(authority, "?") {
		return nil, errURL
	}
	for broker := range strings.SplitSeq(authority[hosts:], ",") {
		host, port, err := net.SplitHostPort(broker)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" {
			return nil, errURL
		}
		s.brokers = append(s.brokers, broker)
	}
	s.prefix = parsed.Path[1:]
	if !validPrefix.MatchString(s.prefix) {
		return nil, errors.New("a Kafka sink's URL ends in the prefix of its topics, as in kafka://localhost:9092/shop: " +
			"use 1 to 150 letters, digits, dots, hyphens and underscores")
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, errURL
	}
	options := map[string]string{}
	if parsed.User != nil {
		options["username"] = parsed.User.Username()
		options["password"], _ = parsed.User.Password()
	}
	for name := range query {
		if !slices.Contains(optionNames, name) {
			return nil, errors.New("the URL has an unknown option: use one of " + strings.Join(optionNames, ", "))
		}
		options[name] = query.Get(name)
	}
	return options, nil
}

func (s *settings) parseTLS(options map[string]string) (err error) {
	s.tls, err = tlsfiles.Parse(options)
	if err != nil {
		return err
	}
	byDefault := s.tls.Any() || mechanismOf(options) == mechanismAWS
	s.useTLS, err = strconv.ParseBool(cmp.Or(options["tls"], strconv.FormatBool(byDefault)))
	switch {
	case err != nil:
		return errors.New("the option tls must be true or false")
	case s.tls.Any() && !s.useTLS:
		return errors.New("the option tls is false, yet there are files for TLS: remove one or the other")
	}
	return nil
}

func (s *settings) parseTuning(options map[string]string) error {
	count := func(name string) (int64, error) {
		if options[name] == "" {
			return brokersChoice, nil
		}
		n, err := strconv.ParseInt(options[name], 10, 16)
		if err != nil || n < 1 {
			return 0, fmt.Errorf("the option %s must be a number from 1 to %d", name, math.MaxInt16)
		}
		return n, nil
	}
	partitions, partitionsErr := count("partitions")
	replication, replicationErr := count("replication_factor")
	s.partitions, s.replication = int32(partitions), int16(replication)

	switch cmp.Or(options["on_topic_deleted"], "stop") {
	case "stop":
	case "create":
		s.recreateTopics = true
	default:
		return errors.New("the option on_topic_deleted must be stop or create")
	}
	var known bool
	s.codec, known = codecs[cmp.Or(options["compression"], "lz4")]
	if !known {
		return fmt.Errorf("the option compression must be one of %s", strings.Join(slices.Sorted(maps.Keys(codecs)), ", "))
	}
	if text := options["transaction_timeout"]; text != "" {
		timeout, err := units.ParseDuration(text)
		if err != nil || timeout < time.Second || timeout.Milliseconds() > math.MaxInt32 {
			return errors.New("the option transaction_timeout must be a duration from 1s to 596h, such as 15m")
		}
		s.transactionTimeout = timeout
	}
	return errors.Join(partitionsErr, replicationErr)
}

// connectOptions reads the files for TLS, so each reconnection picks up renewed certificates.
func (s *settings) connectOptions() ([]kgo.Opt, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(s.brokers...),
		kgo.ClientID("walfeed"),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(100 * time.Millisecond), // a new topic is needed at once
		kgo.RequestRetries(4),                      // walfeed retries too, and reports why
		kgo.DisableClientMetrics(),
	}
	if s.sasl != nil {
		options = append(options, kgo.SASL(s.sasl))
	}
	if !s.useTLS {
		return options, nil
	}
	config, err := s.tls.Load()
	if err != nil {
		return nil, err
	}
	return append(options, kgo.DialTLSConfig(config)), nil
}

// httpClient is for the services beside the brokers. Those often have a public certificate where the brokers do not.
func (s *settings) httpClient() (*http.Client, error) {
	config, err := s.tls.LoadBesideSystem()
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true},
		Timeout:       patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}
