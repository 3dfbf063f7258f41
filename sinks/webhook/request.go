package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/walfeed/walfeed/sinks"
)

const (
	// attempts is how often a request is tried before walfeed's own backoff takes over. That one goes back
	// to the last Commit, so without these a rate limit would keep a large transaction from ever ending.
	attempts   = 3
	retryPause = 100 * time.Millisecond
	maxWait    = time.Hour
)

var errTooLarge = errors.New("the receiver answered 413")

func (s *sink) makeClient() error {
	config, err := s.tls.Load()
	if err != nil {
		return err
	}
	s.client = &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, ForceAttemptHTTP2: true,
			IdleConnTimeout: time.Minute, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return nil
}

// post returns nil once the receiver has taken the body.
func (s *sink) post(ctx context.Context, body []byte) error {
	id := s.idOf(body)
	for attempt := 1; ; attempt++ {
		got, err := s.exchange(ctx, http.MethodPost, s.sign(id, body, time.Now()), body)
		if err == nil {
			err = got.fault()
		}
		if err == nil || errors.Is(err, sinks.ErrRejected) || errors.Is(err, sinks.ErrHalted) {
			return err
		}
		// Retry-After is waited out after the last attempt too, as walfeed's backoff knows nothing of it.
		wait := got.retryAfter
		if attempt < attempts {
			wait = max(wait, time.Duration(attempt)*retryPause)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait):
		}
		if attempt == attempts {
			return err
		}
	}
}

// idOf depends on the content alone, so the same batch has the same id after a restart.
func (s *sink) idOf(body []byte) string {
	hash := sha256.New()
	hash.Write(fmt.Appendf(nil, "%d %d %d\n", s.source.SystemID, s.source.Database, s.seeks))
	hash.Write(body)
	return fmt.Sprintf("msg_%x", hash.Sum(nil)[:16])
}

// sign returns the headers of Standard Webhooks.
func (s *sink) sign(id string, body []byte, now time.Time) http.Header {
	timestamp := strconv.FormatInt(now.Unix(), 10)
	header := http.Header{"Content-Type": {"application/x-ndjson"}, "Webhook-Id": {id}, "Webhook-Timestamp": {timestamp}}
	var signatures []string
	for _, key := range s.keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	if signatures != nil {
		header.Set("Webhook-Signature", strings.Join(signatures, " "))
	}
	return header
}

// answer leaves out the response's body and Location, which could bring rows or secrets into the status.
type answer struct {
	status     int
	retryAfter time.Duration
	sent       int
}

func (s *sink) exchange(ctx context.Context, method string, header http.Header, body []byte) (answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("none came within the timeout of %s", s.timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, s.url, bytes.NewReader(body))
	if err != nil {
		return answer{}, withoutURL(err)
	}
	request.Header = header
	header.Set("User-Agent", "walfeed")
	if s.authorization != "" {
		header.Set("Authorization", s.authorization)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return answer{}, fmt.Errorf("no answer from the receiver: %w", withoutURL(err))
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // only so that the connection can be used again
	return answer{response.StatusCode, parseRetryAfter(response.Header.Get("Retry-After"), time.Now()), len(body)}, nil
}

func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

func parseRetryAfter(text string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(text, 10, 64); err == nil {
		return time.Duration(min(seconds, uint64(maxWait/time.Second))) * time.Second
	}
	if date, err := http.ParseTime(text); err == nil {
		return min(max(date.Sub(now), 0), maxWait)
	}
	return 0
}

func (a answer) isRedirect() bool { return a.status/100 == 3 }

func (a answer) fault() error {
	said := strings.TrimSpace(fmt.Sprintf("the receiver answered %d %s", a.status, http.StatusText(a.status)))
	switch a.status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return errors.New(said)
	case http.StatusRequestEntityTooLarge:
		return sinks.Reject(fmt.Errorf("%w to one event of %d bytes: raise its limit, or leave the large column out", errTooLarge, a.sent))
	case http.StatusUnauthorized, http.StatusForbidden:
		return sinks.Reject(errors.New(said + ": check the options secret and authorization"))
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone:
		return sinks.Reject(errors.New(said + ": check the URL"))
	}
	switch a.status / 100 {
	case 2:
		return nil
	case 3:
		return sinks.Halt(errors.New(said + ", and redirects are not followed: give the final URL"))
	case 4:
		return sinks.Reject(errors.New(said + ": look for the cause in its log"))
	}
	return errors.New(said)
}
